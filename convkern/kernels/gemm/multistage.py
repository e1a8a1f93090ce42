"""How deep the `cp.async` pipeline of a mainloop is."""

from convkern.arch.features import KIB
from convkern.arch.occupancy import blocks_by_shared_memory
from convkern.arch.target import Target
from convkern.ir.dim import ceil_div, is_static
from convkern.kernels.gemm.scheduler import Schedule

MOST_STAGES = 8
BYTES_IN_FLIGHT = 96 * KIB
"""What one multiprocessor's loads need to hide the latency of device memory, with room to spare."""


def stages_for(schedule: Schedule, target: Target, at_full_occupancy: int, stage_bytes: int) -> int:
    """A grid of less than a wave has few other blocks to hide a block's waits behind, so it
    spends the shared memory that they would have had on further stages."""
    if schedule.model or not is_static(schedule.work_tiles, schedule.k_tiles):
        return at_full_occupancy
    # Clusters cannot spread evenly, so they need room for one more.
    blocks = ceil_div(int(schedule.work_tiles), target.multiprocessors) + schedule.cluster_reduction
    if not 0 < blocks * target.multiprocessors < schedule.wave:
        return at_full_occupancy
    ahead = min(BYTES_IN_FLIGHT // (blocks * stage_bytes), int(schedule.k_tiles_per_split))
    deeper = range(min(ahead + 1, MOST_STAGES), at_full_occupancy, -1)
    held = {n: blocks_by_shared_memory(target, n * stage_bytes + KIB) for n in deeper}
    return next((n for n in deeper if held[n] >= blocks), at_full_occupancy)
