"""The SIMT mainloop with specialized warps (see `templates/gemm/sm90_simt_gemm.cu`)."""

from dataclasses import replace
from math import prod

from convkern.arch.features import KIB
from convkern.arch.target import Target
from convkern.ir.contraction import Contraction
from convkern.ir.dim import round_up
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.simt_mainloop import Mainloop, ThreadTile

PRODUCERS, CONSUMERS, REGISTERS = 128, 256, 224
BARRIER_BYTES = 16
GROUP = 4
"""The accumulators that a split stores at once."""
MOST_STAGES = 4
UNROLL = 8
"""The slots of one turn of the loop. Twice as many would overfill the instruction cache."""
TILE_KS = 32, 64
FEWEST_PRODUCTS = 1 << 24
"""For each multiprocessor."""
SHORTEST_K = 512
"""Nothing hides the stores of a tile, so its mainloop must be long."""
MOST_PADDING = 1.1
MOST_LINES = 4
"""The cache lines of one copy of a warp."""

# The cost model, fitted to timings on an H100. In cycles of a scheduler:
LOAD = 4.1
STAGE = 65.0
COPY = 5.0
STORE = 28.0
NARROW_STORE = 220.0

TILES = (256, 128), (128, 256)
THREAD_TILE = ThreadTile((16, 8), 4, REGISTERS)


def promising_tiles(c: Contraction, target: Target) -> list[TileShape]:
    """None, but for a large float32 problem on a GPU that can move registers between warps."""
    m, n, products = int(c.m), int(c.n), int(c.count(c.batch) * c.m * c.n * c.k)
    is_large = products >= FEWEST_PRODUCTS * target.multiprocessors and c.k >= SHORTEST_K
    if not (is_large and target.features.wgmma_lanes and c.a.dtype is c.b.dtype is DType.FLOAT32):
        return []
    padded = {tile: round_up(m, tile[0]) * round_up(n, tile[1]) for tile in TILES}
    return [tile for tile in TILES if padded[tile] <= MOST_PADDING * m * n]


class SpecializedMainloop(Mainloop):
    def _threads(self, problem: GemmProblem) -> tuple[ThreadTile, int]:
        return THREAD_TILE, PRODUCERS

    def _occupancy(self) -> tuple[int, int]:
        return min((self.target.block_shared_bytes - KIB) // self._spaced_bytes, MOST_STAGES), 1

    @property
    def _spaced_bytes(self) -> int:
        """Of a stage with its spare slot."""
        return self.stage_bytes + self.b.slot_pitch

    @property
    def is_legal(self) -> bool:
        """The producer has too few registers to transpose an operand."""
        along_rows = all(
            not each.lanes.slots_first and each.lines(each.lanes) <= MOST_LINES
            for each in (self.a, self.b)
        )
        fits = self.k_tiling.tile_k % UNROLL == 0 and self.fewest_stages >= 2
        return self.asynchronous and along_rows and fits

    def stages(self, schedule: Schedule) -> int:
        return self.fewest_stages

    def launch(self, schedule: Schedule) -> Launch:
        launch, stages = super().launch(schedule), self.fewest_stages
        return replace(
            launch,
            template="gemm/sm90_simt_gemm.cu",
            constants={**launch.constants, "unroll": UNROLL},
            blocks=min(int(schedule.work_tiles), schedule.wave),
            threads=PRODUCERS + CONSUMERS,
            shared_bytes=round_up(stages * self._spaced_bytes, KIB) + stages * BARRIER_BYTES,
            pdl=True,
        )

    def wave_cycles(self, stages: int, blocks: int, k_tiles: int) -> float:
        """A scheduler has two warps of the consumers, and one of the producer."""
        accumulators, loads = prod(self.thread_tile.shape), sum(self.thread_tile.shape) / 4
        k_tile = 2 * (self.k_tiling.tile_k * (accumulators + LOAD * loads) + STAGE)
        k_tile += COPY * (self.a.instructions + self.b.instructions)
        is_narrow = k_tiles == self.schedule.k_tiles and self.stored_vector < GROUP
        store = NARROW_STORE / self.stored_vector if is_narrow else STORE
        return k_tiles * k_tile + 2 * accumulators * store
