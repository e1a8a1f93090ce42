"""The parts of the cost model that all cores share. Times are in seconds."""

from collections.abc import Callable

from convkern.kernels.schedule import Schedule
from convkern.problems import Problem
from convkern.problems.sizes import ceil_div
from convkern.problems.target import Target

LAUNCH = 2.5e-6
"""From the end of one kernel to the first results of the next."""
HOST_CALL, HOST_LAUNCH = 10e-6, 5e-6
"""What the host spends on a call, and on each of its launches."""
USABLE_BANDWIDTH = 0.82


def streaming(size: float, target: Target) -> float:
    """To read or write `size` bytes of device memory."""
    return size / (USABLE_BANDWIDTH * target.bytes_per_second)


def extra_pass(size: float, target: Target) -> float:
    """For a further kernel that only moves `size` bytes."""
    return LAUNCH + streaming(size, target)


def main_pass(
    problem: Problem,
    schedule: Schedule,
    target: Target,
    wave_cycles: Callable[[int, int], float],
) -> float:
    """For a core and its `finish`.

    `wave_cycles(pieces, steps)` is how long a multiprocessor takes over so many pieces at once.
    """
    at_once = schedule.wave // target.multiprocessors

    def cycles(pieces: int, steps: int) -> float:
        waves, rest = divmod(ceil_div(pieces, target.multiprocessors), at_once)
        return waves * wave_cycles(at_once, steps) + (wave_cycles(rest, steps) if rest else 0)

    busy = cycles(schedule.whole_tiles, schedule.steps)
    busy += cycles(schedule.split_tiles * schedule.splits, schedule.split_steps)
    moved = sum(tensor.stored_bytes for tensor in (*problem.inputs, problem.out))
    overlapped = ((busy / target.clock_hz) ** 4 + streaming(moved, target) ** 4) ** 0.25
    finish = extra_pass(schedule.partial_bytes, target) if schedule.splits_any else 0
    return float(LAUNCH + overlapped + finish)


def as_the_caller_sees(device_seconds: float, launches: int) -> float:
    """A small call is bound by the host, which favours fewer launches."""
    return max(device_seconds, HOST_CALL + launches * HOST_LAUNCH) + 0.1 * device_seconds
