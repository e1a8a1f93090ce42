"""The parts of the cost model that all kernel families share. Times are in seconds."""

from functools import lru_cache
from math import ceil, inf
from typing import NamedTuple

from convkern.arch.features import SECTOR_BYTES, WARP
from convkern.arch.target import Target
from convkern.ir.contraction import Contraction
from convkern.ir.dim import ceil_div
from convkern.ir.problem import GemmProblem, Problem
from convkern.kernels.addressing import distance, run_length

remembered = lru_cache(256)
"""Keeps recent results, as listing, weighing and building a candidate all need the same ones."""

LAUNCH = 1.04e-6
"""The time from the end of one kernel to the first results of the next."""
HOST_LAUNCH = 2.5e-6
"""The device time that a further launch must save. It costs the host twice that, which a caller
feels only if the host is the limit, and never in a CUDA graph."""
BRIEF = 20e-6
"""The longer a call keeps the device busy beyond this, the likelier the host is to be ahead."""
USABLE_BANDWIDTH = 0.813
ISSUE_RATE = 0.813
"""The instructions that a scheduler starts in a cycle, for independent threads."""
LONE_WARP_CYCLES = 2.77
"""From one instruction of a warp to its next."""
LOAD_CYCLES = 937.0
"""How long a thread waits for its loads."""
LINE_CYCLES = 0.87
"""How long the L1 cache takes over each line that a load touches."""
HALF_RATE_WARPS = 0.649
"""The warps with which a scheduler reaches half its rate, on staged pixels."""
STAGING_CYCLES = 326.0
"""How long a block waits for its first pixels."""
L2_SPEEDUP = 1.46
"""The bandwidth of the L2 cache, against that of device memory."""
PARTIAL_SECTOR = 5.81
"""The bytes moved for each that a store leaves out of a sector."""
L2_BYTES = 20 << 20
"""What the L2 cache can be trusted to keep, as each of its halves copies the other's lines."""
KEPT_IN_L2 = 0.321
"""Of up to `L2_BYTES` of results, this share is still in the L2 cache when a kernel ends."""


def streaming(size: float, target: Target) -> float:
    """The time to read or write `size` bytes of device memory."""
    return size / (USABLE_BANDWIDTH * target.bytes_per_second)


def extra_pass(size: float, target: Target) -> float:
    """The time of a further kernel that only moves `size` bytes."""
    return LAUNCH + streaming(size, target)


def memory_bound(problem: Problem, target: Target) -> float:
    return problem.moved_bytes / target.bytes_per_second


def fma_bound(problem: Problem, target: Target) -> float:
    return problem.flops / target.fma_flops_per_second


def tensor_bound(problem: Problem, target: Target, lanes: int) -> float:
    return problem.flops / target.flops_per_second(lanes) if lanes else inf


class ThreadWork(NamedTuple):
    """What each of a kernel's independent threads does."""

    instructions: float
    lines: float
    """The cache lines that its warp's loads touch, each load counted apart."""
    waits: float
    """How often it waits for loads, one after another."""
    passes: float = 1
    """How often all threads together read the arrays from memory."""


def of_threads(
    problem: GemmProblem, target: Target, threads: int, resident: int, work: ThreadWork
) -> float:
    """The time of independent threads, of which an SM holds so many at once."""
    lanes = target.features.fma_lanes * 4 / problem.accumulator.itemsize
    queue = threads / target.multiprocessors
    cycles = overlapped(
        work.instructions * max(queue / lanes / ISSUE_RATE, LONE_WARP_CYCLES),
        work.lines * LINE_CYCLES * max(queue / WARP, 1),
        work.waits * LOAD_CYCLES * ceil(queue / resident),
    )
    memory = streaming(work.passes * moved_bytes(problem), target)
    return overlapped(cycles / target.clock_hz, memory)


def of_staged_blocks(
    problem: GemmProblem,
    target: Target,
    blocks: int,
    warps: int,
    computing: int,
    instructions: float,
    staged_bytes: int,
) -> float:
    """The time of blocks on the FMA pipe, of which an SM has so many `computing` at once."""
    queue = ceil_div(blocks, target.multiprocessors)
    a_scheduler = max(min(queue, computing) * warps / 4, 0.25)
    issue_rate = min(a_scheduler / (a_scheduler + HALF_RATE_WARPS), target.features.fma_lanes / 128)
    uneven = ceil_div(computing * warps, 4) * 4 / max(computing * warps, 1) if computing else 1
    cycles = queue * warps / 4 * instructions / issue_rate * max(uneven, 1) ** 0.5
    cycles += STAGING_CYCLES
    from_cache = streaming(staged_bytes / L2_SPEEDUP, target)
    return overlapped(cycles / target.clock_hz, streaming(moved_bytes(problem), target), from_cache)


def overlapped(*times: float) -> float:
    """The time of work of several kinds at once. Those of like length get in each other's way."""
    return float(sum(time**5 for time in times) ** 0.2)


def moved_bytes(problem: GemmProblem) -> float:
    """The bytes that pass through device memory."""
    read, written, left_out = _traffic(problem)
    return read + written * (1 + PARTIAL_SECTOR * left_out) - KEPT_IN_L2 * min(written, L2_BYTES)


@remembered
def _traffic(problem: GemmProblem) -> tuple[int, int, float]:
    """The bytes read, but for those that a stride steps over; those written; and `_left_out`."""
    if len(problem.parts) > 1:
        written = sum(tensor.stored_bytes for tensor in problem.outputs)
        return problem.moved_bytes - written, written, 0
    c = problem.contraction
    read = (c.count(c.batch) * mn * c.k * c.a.dtype.itemsize for mn in (c.m, c.n))
    inputs = sum(map(min, read, (tensor.stored_bytes for tensor in problem.inputs)))
    results = c.count(c.batch + c.m_axes + c.n_axes)
    share, stored = int(results) / max(problem.result.size, 1), problem.outputs
    operands, written = (
        sum(t.stored_bytes for t in each) for each in (problem.epilogue.tensors, stored)
    )
    return int(inputs) + round(share * operands), round(share * written), _left_out(c)


def _left_out(c: Contraction) -> float:
    """For each result, the elements of its sectors that belong to other parts of a dgrad."""
    sizes = {axis: int(c.sizes[axis]) for axis in c.batch + c.m_axes + c.n_axes}
    run, sector = run_length(c.out, sizes), SECTOR_BYTES // c.out.dtype.itemsize
    steps = (distance(c.out, axis) for axis, size in sizes.items() if size > 1)
    gap = min((step - run for step in steps if step > run), default=0)
    return min(gap, -run % sector) / run if run else 0


def as_the_caller_sees(device_seconds: float, launches: int) -> float:
    """The time of a call. The host's part favours fewer launches, where the call is brief."""
    return device_seconds + launches * HOST_LAUNCH * BRIEF / max(device_seconds, BRIEF)
