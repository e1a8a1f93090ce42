"""How many blocks of a kernel a multiprocessor holds."""

from typing import NamedTuple

from convkern.kernels.gather import WARP
from convkern.problems.sizes import ceil_div, round_up
from convkern.problems.target import REGISTERS, Target

SCHEDULERS = 4
"""Each has its own quarter of the registers."""
_MOST_WARPS_AND_BLOCKS = {
    75: (32, 16),
    80: (64, 32),
    86: (48, 16),
    89: (48, 24),
    90: (64, 32),
    100: (64, 32),
    120: (48, 24),
}


class Occupancy(NamedTuple):
    blocks: int
    share: float
    """Of the most warps that it could hold."""
    limit: str


def occupancy(threads: int, registers: int, shared_bytes: int, target: Target) -> Occupancy:
    most_warps, most_blocks = _MOST_WARPS_AND_BLOCKS[target.capability]
    warps, reserved = ceil_div(threads, WARP), target.shared_bytes - target.block_shared_bytes
    by_registers = REGISTERS // SCHEDULERS // (WARP * round_up(registers, 8)) * SCHEDULERS
    limits = {
        "its warps": most_warps // warps,
        "its block slots": most_blocks,
        "registers": by_registers // warps,
        "shared memory": target.shared_bytes // max(round_up(shared_bytes + reserved, 128), 1),
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps / most_warps, limit)
