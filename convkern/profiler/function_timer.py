"""The device time of a function of which nothing is known: where it launches, or if it waits."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from convkern.runtime import driver, timer

ROUNDS, TRIES = 9, 3
HOST_SECONDS = 0.02
"""The most that the host should take to queue one sample."""
LEAST_HOLD_SECONDS, HOLD_FACTOR = 1e-3, 2
"""A stream is held for longer than the host should need."""
SHORTEST_LAUNCH_SECONDS, JITTER_SECONDS = 3e-7, 8e-7
"""Even an empty kernel keeps a stream busy for longer, and two events vary by less."""
STRAY_SHARE, STRAY_SECONDS = 0.05, 3e-5
"""By how much a sample of all streams may exceed that of one, which has no streams to join."""

WAITS = (
    "The function waits for the GPU, as a synchronisation or a copy to the host does, or launches "
    "more than the driver can queue. So this time includes the host's, and is only an upper bound."
)
UNCHECKED = "Work on other streams is left out: a driver before CUDA 12.5 cannot tell if any ran."


class FunctionTiming(NamedTuple):
    timing: timer.Timing
    doubts: tuple[str, ...]
    """Why the time may not be the device's for the whole function."""


def time_function(
    call: timer.Call, device: driver.Device, streams: Sequence[int]
) -> FunctionTiming:
    """`streams` are those that the call may launch on. The device's context must be current."""
    return _Timer(call, device, streams).result()


class _Timer:
    def __init__(self, call: timer.Call, device: driver.Device, streams: Sequence[int]) -> None:
        self._call, self._device = call, device
        self._lanes = [(stream, False) for stream in streams]
        """What a round times in turn: each stream, and then all of the context's together."""
        self._sees_all = driver.has_context_events()
        self._lanes += [(streams[0], True)] * self._sees_all
        call()  # It may compile, search or allocate.
        self._host_seconds = min(self._time_host() for _ in range(2))

    def result(self) -> FunctionTiming:
        unchecked = (UNCHECKED,) * (not self._sees_all)
        count = self._first_count()
        while count:
            rounds = [self._round(self._call, count) for _ in range(ROUNDS)]
            held = [each for each in rounds if all(sample.was_held for sample in each)]
            if 2 * len(held) > ROUNDS:
                return FunctionTiming(self._checked(held, count), unchecked)
            count //= 4  # The driver's queue may have been full.
        rounds = [self._round(self._call, 1, hold=False) for _ in range(ROUNDS)]
        longest = [max(sample.seconds for sample in each) for each in rounds]
        return FunctionTiming(timer.summary(longest), (WAITS, *unchecked))

    def _first_count(self) -> int:
        """The calls of one sample, or 0 if not even one can be queued before the GPU starts."""
        for _ in range(TRIES):
            samples = self._round(self._call, 1)
            if all(sample.was_held for sample in samples):
                seconds = max(SHORTEST_LAUNCH_SECONDS, *(sample.seconds for sample in samples))
                share = max(seconds / timer.SAMPLE_SECONDS, self._host_seconds / HOST_SECONDS)
                return max(1, min(round(1 / share), timer.MOST_CALLS))
        return 0

    def _checked(self, rounds: Sequence[Sequence[timer.Sample]], count: int) -> timer.Timing:
        """The time on the stream that does the work. It must be all of the work, and some."""
        lanes = [[sample.seconds for sample in lane] for lane in zip(*rounds, strict=True)]
        empty = [self._round(lambda: None, 0) for _ in range(TRIES)]
        idle = [min(sample.seconds for sample in lane) for lane in zip(*empty, strict=True)]
        busy = [statistics.median(lane) - events for lane, events in zip(lanes, idle, strict=True)]
        ours = max(range(len(lanes) - self._sees_all), key=busy.__getitem__)
        if self._sees_all:
            whole = min(lanes[-1]) - idle[-1]  # Other processes can only add to a sample.
            if whole > (1 + STRAY_SHARE) * busy[ours] + STRAY_SECONDS:
                raise ValueError(
                    "the function launches on a stream that is not CuPy's or PyTorch's current "
                    f"one, or on both: of {whole / count * 1e6:.1f} us a call, only "
                    f"{max(busy[ours], 0) / count * 1e6:.1f} are on one current stream. Make its "
                    "stream current around profile, or have the current stream wait for it"
                )
        if min(lanes[ours]) - idle[ours] < count * SHORTEST_LAUNCH_SECONDS + JITTER_SECONDS:
            raise ValueError(
                "profile has nothing to time, as the function launches no work on the current "
                f"stream of GPU {self._device.ordinal}"
            )
        return timer.summary([(seconds - idle[ours]) / count for seconds in lanes[ours]])

    def _round(self, call: timer.Call, count: int, *, hold: bool = True) -> list[timer.Sample]:
        seconds = hold * (LEAST_HOLD_SECONDS + HOLD_FACTOR * count * self._host_seconds)
        samples = []
        for stream, everywhere in self._lanes:
            driver.call("cuCtxSynchronize")  # The last sample may have left work elsewhere.
            samples.append(timer.sample(call, count, self._device, stream, seconds, everywhere))
        return samples

    def _time_host(self) -> float:
        driver.call("cuCtxSynchronize")
        began = time.perf_counter()
        self._call()
        return time.perf_counter() - began
