"""How long the Hopper core takes. The constants are cycles, fitted to timings on an H100."""

from math import prod

from convkern.kernels import cost
from convkern.kernels.schedule import Schedule
from convkern.kernels.wgmma_core import Core
from convkern.problems import Problem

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


def seconds(problem: Problem, core: Core, schedule: Schedule) -> float:
    setup, elements = core.setup, prod(core.tile)
    step = setup.parts * _stage(core)
    between_tiles = TILE + TILE_OF_A_SUM * elements / 256
    if setup.width < 128 and setup.steps * setup.parts == 1:
        between_tiles += SHALLOW_TILE
    if setup.operands.scales:
        step += RUN_OF_A_SUM * elements / 256
        between_tiles += GUARD_OF_A_SUM * elements / 256
    storing = STORED_VECTOR * elements / setup.stored_vector
    unhidden = storing * max(1 - core.rings.slabs / core.slabs_a_tile, 0)

    def piece(_: int, steps: int) -> float:
        if steps < setup.steps:
            return steps * step + between_tiles + PARTIAL_SUM * elements
        return max(steps * step + between_tiles + unhidden, storing)

    ends = START + START_OF_A_PAIR * (core.cluster - 1) + storing
    ends += LAST_TILE_BYTE * elements * problem.dtype.itemsize
    return cost.main_pass(problem, schedule, core.target, piece) + ends / core.target.clock_hz


def _stage(core: Core) -> float:
    """The slowest of the products, the copies, and their latency spread over a ring's stages."""
    copying = energy = latency = 0.0
    for feed, stages in ((core.a, core.rings.a), (core.b, core.rings.b)):
        uses = core.setup.parts if feed.tap_rows else 1
        copying += feed.stage_bytes / uses * (SHARED_BYTE if feed.shared else COPIED_BYTE)
        copying += feed.stage_rows / uses / (1 + feed.shared) * COPIED_LINE
        energy += feed.stage_bytes / uses / (1 + feed.shared) * ENERGY_OF_A_BYTE
        latency = max(latency, LATENCY / uses / (stages - 1))
    return cost.overlapped(PRODUCTS * core.stage_cycles, copying, latency) + energy + STAGE
