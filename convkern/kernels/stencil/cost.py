"""The time of a stencil, from counts of its instructions and of its traffic."""

from math import ceil, prod

from convkern.arch.features import SECTOR_BYTES, WARP
from convkern.arch.occupancy import SCHEDULERS
from convkern.arch.target import Pipe, Target
from convkern.ir.contraction import Operand
from convkern.ir.dim import ceil_div
from convkern.ir.dtype import DType
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels import cost
from convkern.kernels.stencil.mainloop import Mainloop

# A warp's issue slots:
SHARED_LOAD = 2.5
BLOCK = 12.0
"""For the loop's own instructions, and the wait for a block's first loads."""
STAGED_VECTOR = 12.0
CHUNK = 80.0
STORED_LINE = 8.0
# The cycles for which a warp's 16-byte loads keep shared memory busy:
PIXEL_CYCLES, WEIGHT_CYCLES = 4.0, 2.0
HALF_RATE_WARPS = 0.5
"""The warps with which a scheduler reaches half its rate."""
NARROW_LOAD = 0.2
"""The share that loading single pixels adds to their traffic."""
EXCHANGE = 0.03
"""The share by which a tile's way through shared memory delays its stores."""
EXPOSED = 0.1
"""The share of the shorter of computing and moving that shows, as there is only one stage."""
FEW_FLOAT64_LANES = 2
"""Those of a GPU that is not known to have more."""


def seconds(kernel: Mainloop, moved_bytes: int) -> float:
    c, target, blocks = kernel.c, kernel.target, int(kernel.blocks)
    warps, queue = prod(kernel.threads) // WARP, ceil_div(blocks, target.multiprocessors)
    a_scheduler = min(queue, kernel.resident) * warps / SCHEDULERS
    cycles = queue * warps / SCHEDULERS * warp_cycles(kernel) * (1 + HALF_RATE_WARPS / a_scheduler)
    waits = ceil(queue / kernel.resident) * _chunks(kernel) * cost.LOAD_CYCLES
    staged = blocks * _chunks(kernel) * prod(kernel.halo) * _bytes_touched(c.a)
    stored = int(c.m * c.count(c.batch)) * _bytes_touched(c.out)
    from_cache = (staged * (1 + NARROW_LOAD / kernel.vector) + stored) / cost.L2_SPEEDUP
    computing = (cycles + waits / 2) / target.clock_hz
    moving = cost.overlapped(*(cost.streaming(n, target) for n in (moved_bytes, from_cache)))
    moving *= 1 + EXCHANGE * kernel.exchanges
    return cost.overlapped(computing, moving) + EXPOSED * min(computing, moving)


def warp_cycles(kernel: Mainloop) -> float:
    """The cycles that one warp takes of its scheduler, its pipe or its share of shared memory."""
    c, arithmetic, numbers = kernel.c, kernel.arithmetic, kernel.numbers
    parts = numbers.pixel * numbers.weight // c.accumulator.itemsize**2
    products = prod(kernel.patch) * int(c.k) * parts << arithmetic.rounds_products
    tests = arithmetic.skips_zeros * products / kernel.patch[1]
    blocks, pixels, weights = (int(kernel.outer_taps) * n for n in _blocks_and_loads(kernel))
    vectors = _chunks(kernel) * prod(kernel.halo) / kernel.vector / prod(kernel.threads)
    lines = prod(kernel.patch) / kernel.stored
    staging = vectors * STAGED_VECTOR * (1 if kernel.is_async else 1.5) + _chunks(kernel) * CHUNK
    loops = SHARED_LOAD * (pixels + weights) + BLOCK * blocks
    subtotals = 2 * products / kernel.subtotal_taps if kernel.subtotal_taps else 0
    slots = products + tests + subtotals + loops + staging + STORED_LINE * lines
    exchanged = 2 * prod(kernel.patch) * numbers.sum * kernel.exchanges
    moves = pixels + (vectors * kernel.vector * numbers.pixel + exchanged) / VECTOR_BYTES
    shared = SCHEDULERS * (PIXEL_CYCLES * moves + WEIGHT_CYCLES * weights)
    pipe = products * SCHEDULERS * WARP / _lanes(c.accumulator, kernel.target)
    return cost.overlapped(max(slots, pipe + loops / 2), shared)


def _blocks_and_loads(kernel: Mainloop) -> tuple[int, int, int]:
    """For one plane of taps, a thread's blocks, and its loads of pixels and of weights."""
    (down, across), numbers = kernel.patch, kernel.numbers
    heights, widths = (
        ((block, int(taps) // block), (last, last > 0))
        for taps, block, last in zip(kernel.taps, kernel.block, kernel.last_block, strict=True)
    )

    def vectors(more: int, itemsize: int) -> int:
        return sum(n * ceil_div((width + more) * itemsize, VECTOR_BYTES) for width, n in widths)

    image_rows = sum(n * (down + height - 1) for height, n in heights)
    return (
        sum(n for _, n in heights) * sum(n for _, n in widths),
        image_rows * vectors(kernel.lead + across - 1, numbers.pixel),
        int(kernel.taps[0]) * vectors(0, numbers.weight),
    )


def _chunks(kernel: Mainloop) -> int:
    return int(kernel.outer_taps) * prod(map(ceil_div, map(int, kernel.taps), kernel.chunk))


def _bytes_touched(operand: Operand) -> int:
    """What passes through the L2 cache for each element of a row."""
    return min(max(abs(int(operand.offset["q"])), 1) * operand.dtype.itemsize, SECTOR_BYTES)


def _lanes(dtype: DType, target: Target) -> float:
    """A multiprocessor's multiply-adds a cycle."""
    if dtype is DType.FLOAT64:
        peak = target.published_peak(Pipe.FLOAT64)
        return peak / target.flops_per_second(1) if peak else FEW_FLOAT64_LANES
    return target.features.fma_lanes if dtype.is_float else 1024 / dtype.itemsize**2
