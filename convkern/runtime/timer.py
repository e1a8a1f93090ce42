"""The one timer: how long calls keep the device busy."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from convkern.ir.dtype import DType
from convkern.ir.plan import LaunchPlan
from convkern.ir.program import Launch
from convkern.jit.render import render
from convkern.runtime import driver
from convkern.runtime.executable import Executable

Call = Callable[[], object]

MOST_CALLS = 64
"""The calls in one sample are few enough for the driver's queue to take without blocking."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The median over the samples."""
    spread: float
    """The range of the middle half of the samples, as a share of the median."""


def measure(
    calls: Sequence[Call],
    device: driver.Device,
    stream: int,
    *,
    samples: int = 9,
    sample_seconds: float = 2e-3,
) -> list[Timing]:
    """The device time of each call, whose work goes to `stream`.

    A sample is a run of calls between two events. The stream is held up while the host queues it,
    so the host's speed does not count. The calls take turns, and so see the same clocks and heat.
    """
    with device.current():
        samplers = [_Sampler(call, device, stream, sample_seconds) for call in calls]
        turns = [[sampler.sample() for sampler in samplers] for _ in range(samples)]
    return [_summary(times) for times in zip(*turns, strict=True)]


def _summary(times: Sequence[float]) -> Timing:
    low, median, high = map(float, np.percentile(times, (25, 50, 75)))
    return Timing(median, (high - low) / median)


class _Sampler:
    def __init__(self, call: Call, device: driver.Device, stream: int, seconds: float) -> None:
        self._call, self._delay, self._stream = call, _delay(device), stream
        self._count, self._host_seconds = 1, 1e-4
        call()  # It may compile, search or allocate.
        self._count = max(1, min(round(seconds / self.sample()), MOST_CALLS))

    def sample(self) -> float:
        start, end = (driver.call("cuEventCreate", 0) for _ in range(2))
        try:
            self._delay.launch([1e-4 + 1.5 * self._count * self._host_seconds], self._stream)
            driver.call("cuEventRecord", start, self._stream)
            began = time.perf_counter()
            for _ in range(self._count):
                self._call()
            self._host_seconds = min((time.perf_counter() - began) / self._count, 1e-3)
            driver.call("cuEventRecord", end, self._stream)
            driver.call("cuEventSynchronize", end)
            return float(driver.call("cuEventElapsedTime", start, end)) / 1e3 / self._count
        finally:
            driver.call("cuEventDestroy", start)
            driver.call("cuEventDestroy", end)


@cache
def _delay(device: driver.Device) -> Executable:
    launch = Launch(
        "common/delay.cu", {}, {}, blocks=1, threads=1, scalars={"seconds": DType.FLOAT32}
    )
    return Executable(LaunchPlan((render(launch),)), device, [*launch.scalars])
