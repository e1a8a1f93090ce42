"""The cost model of the softmax kernels. Times are in seconds, and the constants are fitted."""

from convkern.arch.features import SECTOR_BYTES, WARP
from convkern.ir.dim import ceil_div
from convkern.kernels import cost
from convkern.kernels.softmax.grid import SLOT_BYTES, Grid

# A thread's work, in the time of one instruction: to start and end, for a vector, for a term with
# an exponential, for a line's shuffle, and for a line whose total goes through shared memory.
THREAD = 210.0
STEP = 16.0
EXPONENTIAL = 0.89
SHUFFLE = 3.8
JOIN = 17.0

# Cycles for which a block waits: for memory, for each warp of a team, and for its cluster.
MEMORY_WAIT = 130.0
WARP_WAIT = 54.0
CLUSTER_WAIT = 4300.0
LONE_ISSUE = 7.0
"""The cycles between the instructions of a warp that has a scheduler to itself."""
TAIL = 0.41
"""The share of a block's life for which the first and the last ones leave the memory idle."""
PORT_BYTES = 46.0
"""What one multiprocessor can move in a cycle."""

# A run of memory takes as long as if it had so many more bytes: any run, and a misaligned one.
RUN_BYTES = 3.3
MISALIGNED_BYTES = 13.0
CLUSTER_LOSS = 0.0092
"""The share of the bandwidth that is lost for each block of a cluster."""
CACHED_BYTES = 23000000.0
"""About how many of the bytes that were read last are still in the L2 cache."""


def of_one_pass(grid: Grid) -> float:
    return _of_launch(grid, sum(_read_and_written(grid)))


def of_two_passes(grid: Grid) -> float:
    """The time of blocks that read their lines twice, with all resident blocks' reads between."""
    read, written = _read_and_written(grid)
    again = read * _share_evicted(read / _waves(grid))
    return _of_launch(grid, read + again + written, passes=2)


def of_two_launches(grid: Grid) -> float:
    read, written = _read_and_written(grid)
    totals = int(grid.blocks) * int(grid.splits) * grid.lanes * grid.layout.bundle * SLOT_BYTES
    second = totals + read * _share_evicted(read) + written
    return _of_launch(grid, read) + _of_launch(grid, second)


def _of_launch(grid: Grid, moved: float, passes: int = 1) -> float:
    rounds = passes * ceil_div(int(grid.chunks), int(grid.splits))
    work, transfer = _work(grid, rounds), moved / max(int(grid.blocks), 1) / PORT_BYTES
    waits = rounds * MEMORY_WAIT + WARP_WAIT * grid.team / WARP + CLUSTER_WAIT * (grid.cluster > 1)
    fma_lanes = grid.target.features.fma_lanes
    life = transfer + work * max(grid.threads / fma_lanes, LONE_ISSUE) + waits
    queue = ceil_div(int(grid.blocks), grid.target.multiprocessors)
    cycles = (queue * work * grid.threads / fma_lanes, queue * transfer, life * _waves(grid))
    memory = cost.streaming(moved * _waste(grid), grid.target) * (1 + CLUSTER_LOSS * grid.cluster)
    steady = cost.overlapped(memory, *(each / grid.target.clock_hz for each in cycles))
    return cost.LAUNCH + steady + TAIL * life / grid.target.clock_hz


def _waves(grid: Grid) -> float:
    return max(int(grid.blocks) / grid.resident / grid.target.multiprocessors, 1)


def _work(grid: Grid, rounds: int) -> float:
    """The instructions of one thread that loads `rounds` chunks."""
    layout, problem = grid.layout, grid.layout.problem
    term = EXPONENTIAL * (problem.log or not problem.dy) * problem.accumulator.itemsize / 4
    terms = STEP * grid.steps + term * (grid.steps * layout.vector + layout.ragged)
    shuffles = (min(grid.workers, WARP // grid.lanes) - 1).bit_length()
    line = (SHUFFLE * shuffles + JOIN * (grid.team > WARP)) * (1 if problem.dy else 2)
    return THREAD + grid.turns * (rounds * terms + layout.bundle * line)


def _waste(grid: Grid) -> float:
    """The time of the accesses, as a multiple of that of one long run."""
    layout, out = grid.layout, grid.layout.problem.out
    pitch = abs(out.strides[-1]) * out.dtype.itemsize
    if not layout.problem.is_inner:
        if out.shape[-1] * pitch <= SECTOR_BYTES:
            return 1
        run = grid.workers * layout.vector_bytes
        return 1 + RUN_BYTES / run + max(SECTOR_BYTES / run - 1, 0) / 2
    run = grid.lanes * layout.vector_bytes
    if run >= pitch:  # The runs of neighbouring workers touch.
        run = max(pitch * WARP // grid.lanes, 1)
    return 1 + (RUN_BYTES + MISALIGNED_BYTES * (pitch % SECTOR_BYTES != 0)) / run


def _read_and_written(grid: Grid) -> tuple[int, int]:
    problem = grid.layout.problem
    return sum(tensor.stored_bytes for tensor in problem.inputs), problem.out.nbytes


def _share_evicted(size: float) -> float:
    """The share of `size` bytes that has left the L2 cache when they are read again backwards."""
    return 1 - min(CACHED_BYTES / max(size, 1), 1)
