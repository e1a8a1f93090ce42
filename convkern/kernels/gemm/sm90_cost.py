"""How long the Hopper core takes. The constants are cycles, fitted to timings on an H100."""

from math import prod

from convkern.ir.problem import GemmProblem
from convkern.kernels import cost
from convkern.kernels.gemm.scheduler import Schedule
from convkern.kernels.gemm.sm90_mainloop import Mainloop
from convkern.kernels.gemm.split_k import gemm_seconds

PRODUCTS = 1.12
"""For each cycle of the tensor cores, as the clock drops under their load."""
COPIED_BYTE = 0.0178
SHARED_BYTE = 0.0167
"""For a byte that both blocks of a pair get."""
COPIED_LINE = 0.445
ENERGY_OF_A_BYTE = 0.000125
"""Copies that the products hide still lower the clock."""
LATENCY = 2260.0
STAGE = 6.37
RUN_OF_A_SUM = 4.81
TILE = 23.2
SHALLOW_TILE = 1000.0
"""More, where one narrow stage is all the products that there are to hide a tile's ends."""
TILE_OF_A_SUM = 18.1
GUARD_OF_A_SUM = 41.5
STORED_VECTOR = 0.3
START = 162.0
START_OF_A_PAIR = 1850.0
LAST_TILE_BYTE = 0.0605
PARTIAL_SUM = 0.227


def seconds(problem: GemmProblem, mainloop: Mainloop, schedule: Schedule) -> float:
    setup, elements = mainloop.setup, prod(mainloop.tile)
    step = setup.parts * _stage(mainloop)
    between_tiles = TILE + TILE_OF_A_SUM * elements / 256
    if setup.width < 128 and setup.k_tiles * setup.parts == 1:
        between_tiles += SHALLOW_TILE
    if setup.operands.scales:
        step += RUN_OF_A_SUM * elements / 256
        between_tiles += GUARD_OF_A_SUM * elements / 256
    storing = STORED_VECTOR * elements / setup.stored_vector
    unhidden = storing * max(1 - mainloop.stages.subtiles / mainloop.subtiles_a_tile, 0)

    def piece(_: int, k_tiles: int) -> float:
        if k_tiles < setup.k_tiles:
            return k_tiles * step + between_tiles + PARTIAL_SUM * elements
        return max(k_tiles * step + between_tiles + unhidden, storing)

    ends = START + START_OF_A_PAIR * (mainloop.cluster - 1) + storing
    ends += LAST_TILE_BYTE * elements * setup.contraction.out.dtype.itemsize
    return gemm_seconds(problem, schedule, mainloop.target, piece) + ends / mainloop.target.clock_hz


def _stage(mainloop: Mainloop) -> float:
    """The slowest of the products, the copies, and their latency spread over a ring's stages."""
    copying = energy = latency = 0.0
    for load, stages in ((mainloop.a, mainloop.stages.a), (mainloop.b, mainloop.stages.b)):
        uses = mainloop.setup.parts if load.tap_rows else 1
        copying += load.stage_bytes / uses * (SHARED_BYTE if load.multicast else COPIED_BYTE)
        copying += load.stage_rows / uses / (1 + load.multicast) * COPIED_LINE
        energy += load.stage_bytes / uses / (1 + load.multicast) * ENERGY_OF_A_BYTE
        latency = max(latency, LATENCY / uses / (stages - 1))
    return cost.overlapped(PRODUCTS * mainloop.stage_cycles, copying, latency) + energy + STAGE
