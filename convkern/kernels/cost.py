"""The parts of the cost model that all cores share. Times are in seconds."""

from collections.abc import Callable

from convkern.kernels.algorithm import remembered
from convkern.kernels.schedule import Schedule
from convkern.problems import Problem
from convkern.problems.sizes import ceil_div
from convkern.problems.target import Target

LAUNCH = 1.5e-6
"""From the end of one kernel to the first results of the next."""
JOIN_CYCLES = 1500
CROWDING, SHORT_KERNEL_CYCLES = 0.6, 30_000
"""Clusters spread unevenly, which makes all but short kernels this much slower."""
HOST_CALL, HOST_LAUNCH = 10e-6, 5e-6
"""What the host spends on a call, and on each of its launches."""
USABLE_BANDWIDTH = 0.87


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
    finish = extra_pass(schedule.partial_bytes, target) if schedule.needs_finish else 0
    if schedule.joined:
        busy += JOIN_CYCLES + CROWDING * max(busy - SHORT_KERNEL_CYCLES, 0)
    return LAUNCH + overlapped(busy / target.clock_hz, streaming(_moved(problem), target)) + finish


def of_threads(problem: Problem, target: Target, threads: int, instructions: float) -> float:
    """For a kernel of independent threads. A lone warp starts an instruction in four cycles."""
    lanes = target.fma_lanes * 4 / problem.dtype.accumulator.itemsize
    cycles = instructions * max(threads / target.multiprocessors / lanes / 0.75, 4)
    return overlapped(cycles / target.clock_hz, streaming(_moved(problem), target))


def of_staged_blocks(
    problem: Problem,
    target: Target,
    blocks: int,
    warps: int,
    computing: int,
    instructions: float,
    staged_bytes: int,
) -> float:
    """For blocks of which a multiprocessor has so many `computing` at a time, on the FMA pipe."""
    queue = ceil_div(blocks, target.multiprocessors)
    a_scheduler = max(min(queue, computing) * warps / 4, 0.25)
    issue_rate = min(a_scheduler / (a_scheduler + 0.5), target.fma_lanes / 128)
    uneven = ceil_div(computing * warps, 4) * 4 / max(computing * warps, 1) if computing else 1
    cycles = queue * warps / 4 * instructions / issue_rate * max(uneven, 1) ** 0.5
    from_cache = streaming(staged_bytes / 1.7, target)
    return overlapped(cycles / target.clock_hz, streaming(_moved(problem), target), from_cache)


def overlapped(*times: float) -> float:
    """For work of several kinds at once. Those of like length get in each other's way."""
    return float(sum(time**5 for time in times) ** 0.2)


@remembered
def _moved(problem: Problem) -> int:
    """The bytes of the arrays, but for those that a stride steps over."""
    c = problem.contraction
    read = (c.count(c.batch + axes + c.depth) * c.a.dtype.itemsize for axes in (c.rows, c.columns))
    inputs = sum(map(min, read, (tensor.stored_bytes for tensor in problem.inputs)))
    written = c.count(c.batch + c.rows + c.columns) * c.out.dtype.itemsize
    return int(inputs + written)


def as_the_caller_sees(device_seconds: float, launches: int) -> float:
    """A small call is bound by the host, which favours fewer launches."""
    return max(device_seconds, HOST_CALL + launches * HOST_LAUNCH) + 0.1 * device_seconds
