"""The one timer: how long calls keep the device busy."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from convkern.ir.dtype import DType
from convkern.ir.plan import LaunchPlan
from convkern.ir.program import Launch
from convkern.jit.render import render
from convkern.runtime import driver
from convkern.runtime.executable import Executable

Call = Callable[[], object]

_UNTIMED = 2
"""`CU_EVENT_DISABLE_TIMING`."""
SAMPLE_SECONDS = 2e-3
MOST_CALLS = 64
"""The calls in one sample are few enough for the driver's queue to take without blocking."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The median over the samples."""
    spread: float
    """The range of the middle half of the samples, as a share of the median."""


class Sample(NamedTuple):
    seconds: float
    """The device's time for all of its calls."""
    host_seconds: float
    was_held: bool
    """Whether all was queued before the first call ran, so that the host's speed does not count."""


def measure(
    calls: Sequence[Call],
    device: driver.Device,
    stream: int,
    *,
    samples: int = 9,
    sample_seconds: float = SAMPLE_SECONDS,
) -> list[Timing]:
    """The device time of each call, whose work goes to `stream`.

    A sample is a run of calls between two events. The stream is held up while the host queues it,
    so the host's speed does not count. The calls take turns, and so see the same clocks and heat.
    """
    with device.current():
        samplers = [_Sampler(call, device, stream, sample_seconds) for call in calls]
        turns = [[sampler.sample() for sampler in samplers] for _ in range(samples)]
    return [summary(times) for times in zip(*turns, strict=True)]


def summary(times: Sequence[float]) -> Timing:
    low, median, high = map(float, np.percentile(times, (25, 50, 75)))
    return Timing(median, (high - low) / median)


def sample(
    call: Call,
    count: int,
    device: driver.Device,
    stream: int,
    hold: float,
    everywhere: bool = False,
) -> Sample:
    """Times `count` calls, queued while the stream is held up for `hold` seconds.

    `everywhere` holds up and times all streams of the context, which must be current.
    """
    start, joined, end = events = [driver.call("cuEventCreate", f) for f in (0, _UNTIMED, 0)]
    try:
        _delay(device).launch([hold], stream)
        driver.call("cuEventRecord", start, stream)
        if everywhere:
            driver.call("cuCtxWaitEvent", device.context, start)
        began = time.perf_counter()
        for _ in range(count):
            call()
        host_seconds = time.perf_counter() - began
        if everywhere:
            driver.call("cuCtxRecordEvent", device.context, joined)
            driver.call("cuStreamWaitEvent", stream, joined, 0)
        driver.call("cuEventRecord", end, stream)
        was_held = not driver.has_happened(start)
        driver.call("cuEventSynchronize", end)
        seconds = float(driver.call("cuEventElapsedTime", start, end)) / 1e3
        return Sample(seconds, host_seconds, was_held)
    finally:
        for event in events:
            driver.call("cuEventDestroy", event)


class _Sampler:
    def __init__(self, call: Call, device: driver.Device, stream: int, seconds: float) -> None:
        self._call, self._device, self._stream = call, device, stream
        self._count, self._host_seconds = 1, 1e-4
        call()  # It may compile, search or allocate.
        self._count = max(1, min(round(seconds / self.sample()), MOST_CALLS))

    def sample(self) -> float:
        hold = 1e-4 + 1.5 * self._count * self._host_seconds
        taken = sample(self._call, self._count, self._device, self._stream, hold)
        self._host_seconds = min(taken.host_seconds / self._count, 1e-3)
        return taken.seconds / self._count


@cache
def _delay(device: driver.Device) -> Executable:
    launch = Launch(
        "common/delay.cu", {}, {}, blocks=1, threads=1, scalars={"seconds": DType.FLOAT32}
    )
    return Executable(LaunchPlan((render(launch),)), device, [*launch.scalars])
