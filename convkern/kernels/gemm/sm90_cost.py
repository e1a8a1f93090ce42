"""The cost model of the wgmma kernel. The constants are cycles, fitted to timings on an H100."""

from math import prod

from convkern.ir.problem import GemmProblem
from convkern.kernels import cost
from convkern.kernels.epilogue.cost import Fragments
from convkern.kernels.gemm.scheduler import Schedule
from convkern.kernels.gemm.sm90_mainloop import WGMMA_M, Mainloop
from convkern.kernels.gemm.split_k import gemm_seconds

CONSUMER_WARPS = 8
MMA_CYCLE = 1.09
"""The cost of a tensor-core cycle, as the clock drops under their load."""
COPIED_BYTE = 0.0146
UNSHARED_BYTE = 0.00628
"""The extra cost of a byte that no other tile asks the L2 cache for at the same time."""
MULTICAST_BYTE = 0.0172
"""The cost of a byte that both blocks of a cluster get."""
COPIED_LINE = 1.83
SKEWED_LINE = 0.928
"""The extra cost of a row that is aligned to 32 bytes only. At 16 it is three times that."""
ENERGY_PER_BYTE = 0.000109
"""Copies that the MMAs hide still lower the clock."""
ENERGY_PER_ROW = 0.0158
"""So do the rows that the MMAs read from shared memory."""
LATENCY = 2310.0
# How much longer a k-tile takes with an N of 32 or less, and in a wgrad with its operands swapped:
NARROW_TILE = 1.08
SWAPPED_WGRAD = 1.03
# In cycles:
STAGE = 12.2
TILE = 31.6
SHORT_K_TILE_ENDS = 185.0
"""The extra cost where one narrow stage is all the MMAs that there are to hide a tile's ends."""
TILE_PER_ACCUMULATOR = 28.0
STORED_VECTOR = 0.365
START = 538.0
CLUSTER_START = 833.0
LAST_TILE_BYTE = 0.00227
PARTIAL_ELEMENT = 0.0159


def seconds(problem: GemmProblem, mainloop: Mainloop, schedule: Schedule) -> float:
    setup, elements = mainloop.setup, prod(mainloop.tile)
    k_tile = setup.parts * _stage(mainloop)
    k_tile *= NARROW_TILE ** (mainloop.tile[1] <= 32)
    k_tile *= SWAPPED_WGRAD ** (setup.swap_ab and problem.implicit_gemm.is_wgrad)
    if mainloop.live_taps:
        k_tile *= mainloop.live_taps.busiest(schedule)
    between_tiles = TILE + TILE_PER_ACCUMULATOR * elements / 256
    epilogue = Fragments(setup.contraction, setup.output, (mainloop.tile[0] // 8, mainloop.tile[1]))
    between_tiles += epilogue.cycles(CONSUMER_WARPS)
    if setup.width < 128 and setup.k_tiles * setup.parts == 1:
        between_tiles += SHORT_K_TILE_ENDS
    arrays = max(len(setup.output.subtile.offsets), 1)
    storing = STORED_VECTOR * arrays * elements / setup.output.longest_vector
    unhidden = storing * max(1 - mainloop.stages.subtiles / mainloop.subtiles_per_tile, 0)

    def work_tile(_: int, k_tiles: int) -> float:
        if k_tiles < setup.k_tiles:
            return k_tiles * k_tile + between_tiles + PARTIAL_ELEMENT * elements
        return max(k_tiles * k_tile + between_tiles + unhidden, storing)

    ends = START + CLUSTER_START * (mainloop.cluster - 1) + storing
    ends += LAST_TILE_BYTE * elements * setup.contraction.out.dtype.itemsize
    atomics = epilogue.atomics(schedule.keeps_channels(setup.output.has_channels_on_rows))
    device = gemm_seconds(problem, schedule, mainloop.target, work_tile, atomics)
    return (
        device
        + ends / mainloop.target.clock_hz
        + epilogue.exposed(mainloop.target) / mainloop.cluster
    )


def _stage(mainloop: Mainloop) -> float:
    """The slowest of the MMAs, the loads, and their latency spread over the pipeline's stages."""
    copying = energy = latency = 0.0
    for role in "ab".replace(mainloop.stationary, ""):
        load, stages = getattr(mainloop, role), getattr(mainloop.stages, role)
        uses = mainloop.setup.parts if load.tap_rows else 1
        row = (COPIED_LINE + SKEWED_LINE * (64 / min(load.row_alignment, 64) - 1)) / (
            1 + load.multicast
        )
        size = load.width * (MULTICAST_BYTE if load.multicast else COPIED_BYTE)
        size += load.width * UNSHARED_BYTE / mainloop.readers(role)
        copying += load.stage_rows / uses * cost.overlapped(row, size)
        energy += load.stage_bytes / uses / (1 + load.multicast) * ENERGY_PER_BYTE
        latency = max(latency, LATENCY / uses / (stages - 1))
    m, n = mainloop.tile
    energy += ENERGY_PER_ROW * mainloop.slices * m / WGMMA_M * (WGMMA_M + n)
    return cost.overlapped(MMA_CYCLE * mainloop.stage_cycles, copying, latency) + energy + STAGE
