"""How many blocks of a kernel a multiprocessor holds."""

from math import ceil
from typing import NamedTuple

from convkern.arch.features import WARP
from convkern.arch.target import Target

SCHEDULERS = 4
REGISTERS = 512
"""The registers of each lane of a warp scheduler. Threads get them 8 at a time."""


class Occupancy(NamedTuple):
    blocks: int
    share: float
    """The share of the most warps that the multiprocessor could hold."""
    limit: str


def blocks_by_shared_memory(target: Target, shared_bytes: int) -> int:
    reserved = target.shared_bytes - target.block_shared_bytes
    return target.shared_bytes // max(128 * ceil((shared_bytes + reserved) / 128), 1)


def occupancy(target: Target, threads: int, registers: int, shared_bytes: int = 0) -> Occupancy:
    features, warps = target.features, ceil(threads / WARP)
    limits = {
        "its warps": features.warps // warps,
        "its block slots": features.blocks,
        "registers": REGISTERS // (8 * ceil(registers / 8)) * SCHEDULERS // warps,
        "shared memory": blocks_by_shared_memory(target, shared_bytes),
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps / features.warps, limit)
