"""The main kernel of the SIMT implicit GEMM (see `templates/gemm/simt_gemm.cu`), and its cost."""

from functools import partial
from math import prod
from typing import NamedTuple

from convkern.arch.features import WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.dim import ceil_div, dynamic, is_static
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program
from convkern.kernels import cost
from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.epilogue.output import Output, with_columns_contiguous
from convkern.kernels.gemm.multistage import stages_for
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.split_k import reduction
from convkern.kernels.load.cp_async import CpAsyncLoad
from convkern.kernels.load.k_tiling import KTiling
from convkern.kernels.prepass.pack import pack

RUN = 1024
"""The most terms that are summed one after another, under "auto" and in a wgrad."""

# The cost model, fitted to timings on an H100. In instructions of one thread:
COPY = 6.4
COPIED_LINE = 0.0609
COPY_UPKEEP = 1.73
PROLOGUE_PER_K = 2.59
STORE = 57.7
# In cycles:
LATENCY = 54.0
K_TILE_LATENCY = 148.0
LOAD_LATENCY = 574.0
LINE_IN_L1 = 1.32
FETCHED_SECTOR = 0.0323
FETCHED_BYTE = 0.0489
# The instructions that a scheduler starts in a cycle, and the share of them that one warp misses:
ISSUE_RATE = 0.909
LONE_WARP = 0.356
# The share that a loop loses if it is too long for the instruction cache:
LONG_LOOP = 0.0763


class ThreadTile(NamedTuple):
    """How a block's tile is shared among its threads."""

    shape: TileShape
    lanes_m: int
    registers: int
    slowness: float = 1
    """Its measured time over the time that its instructions suggest."""


THREAD_TILES = {
    (128, 128): ThreadTile((8, 8), 4, 128),
    (64, 128): ThreadTile((8, 8), 4, 128),
    (128, 64): ThreadTile((8, 8), 4, 128),
    (96, 128): ThreadTile((12, 8), 4, 168),
    (128, 96): ThreadTile((8, 12), 8, 168, 1.1),
    (64, 64): ThreadTile((8, 4), 4, 96, 1.06),
    (32, 128): ThreadTile((8, 4), 4, 96),
    (128, 32): ThreadTile((8, 4), 4, 96),
    (32, 32): ThreadTile((4, 4), 4, 96),
    (16, 64): ThreadTile((4, 4), 4, 128),
    (64, 16): ThreadTile((4, 4), 8, 128),
}
FP64_THREAD_TILES = {
    (64, 64): ThreadTile((4, 4), 4, 128),
    (32, 32): ThreadTile((4, 4), 4, 168),
    (16, 64): ThreadTile((4, 4), 4, 168),
    (64, 16): ThreadTile((4, 4), 8, 168),
}


def thread_tiles(problem: GemmProblem) -> dict[TileShape, ThreadTile]:
    return FP64_THREAD_TILES if problem.dtype is DType.FLOAT64 else THREAD_TILES


class Form(NamedTuple):
    """The fields of an algorithm that its splits have in common."""

    tile: TileShape
    tile_k: int = 16
    packed: str = ""
    in_runs: bool = False


class Mainloop:
    """The main kernel for one problem, whatever its split-K."""

    def __init__(
        self,
        problem: GemmProblem,
        target: Target,
        form: Form,
        k_tiling: KTiling | None = None,
        run: int = 0,
    ) -> None:
        """A kernel with dynamic sizes is given its k-tiles, and how many of them make a run."""
        self.target, self.form = target, form
        self.thread_tile, self.copiers = self._threads(problem)
        c = with_columns_contiguous(problem.contraction)
        self.prepasses = Program()
        for name in form.packed:
            prepass, c = pack(c, name, c.side(name)[1])
            self.prepasses += prepass
        self.contraction, self.stored_vector = c, Output(c).vector
        self.k_tiling = k_tiling or KTiling.choose(c, form.tile_k)
        self.run = run or RUN // self.k_tiling.tile_k
        self.a, self.b = (
            CpAsyncLoad(self.k_tiling, *c.side(role), mn, self.copiers, problem.accumulator, target)
            for role, mn in zip("ab", form.tile, strict=True)
        )
        self.stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        self.asynchronous = self.a.asynchronous and self.b.asynchronous
        self.fewest_stages, self.resident = self._occupancy()
        wave = target.multiprocessors * self.resident
        self.schedule = Schedule(c, *form.tile, self.k_tiling.k_tiles, wave)

    def _threads(self, problem: GemmProblem) -> tuple[ThreadTile, int]:
        """Each one's share of the tile, and how many of them copy."""
        thread_tile = thread_tiles(problem)[self.form.tile]
        return thread_tile, prod(self.form.tile) // prod(thread_tile.shape)

    def _occupancy(self) -> tuple[int, int]:
        """The stages at full occupancy, and the blocks of a multiprocessor."""
        # Copies through registers need some of their own, and gain nothing from a third stage.
        registers = self.thread_tile.registers + 40 * (not self.asynchronous)
        limits = partial(occupancy, self.target, self.copiers, registers)
        held = [limits(n * self.stage_bytes).blocks for n in range(4)]
        stages = 3 if self.asynchronous and held[3] == held[0] else 2
        return stages, max(held[stages], 1)

    @property
    def is_legal(self) -> bool:
        return self.fewest_stages * self.stage_bytes <= self.target.block_shared_bytes

    def stages(self, schedule: Schedule) -> int:
        if not self.asynchronous:
            return self.fewest_stages
        return stages_for(schedule, self.target, self.fewest_stages, self.stage_bytes)

    def program(self, schedule: Schedule) -> Program:
        return self.prepasses + Program((self.launch(schedule),)) + reduction(schedule)

    def launch(self, schedule: Schedule) -> Launch:
        c, output, tile_k = self.contraction, Output(self.contraction), self.k_tiling.tile_k
        stages = self.stages(schedule)
        longest = schedule.k_tiles if schedule.whole_tiles else schedule.k_tiles_per_split
        run = self.run if self.form.in_runs else max(longest, 1)
        if not is_static(schedule.k_tiles):  # One kernel then serves a short K and a long one.
            run = dynamic(run)
        is_long = run < longest if is_static(longest) else self.form.in_runs
        return Launch(
            "gemm/simt_gemm.cu",
            dict(
                a=self.a,
                b=self.b,
                output=output,
                schedule=schedule,
                thread_tile=self.thread_tile,
                tile_k=tile_k,
                stages=stages,
                resident=self.resident,
                run=run if is_long or not is_static(run) else None,
            ),
            {"a": c.a.name, "b": c.b.name} | output.arrays | schedule.arrays,
            blocks=schedule.work_tiles,
            threads=self.copiers,
            shared_bytes=max(stages * self.stage_bytes, schedule.cluster_bytes),
            cluster=schedule.cluster,
            scalars=output.scalars,
            wide=needs_64_bits(c),
            pdl=schedule.gains_by_pdl,
            partial_tile=schedule.partial_tile,
            work=schedule.work(c.a.dtype.fma_pipe, tile_k, self.target),
            summation=("simt", self.k_tiling.summation, schedule.summation, min(run, longest)),
        )

    def wave_cycles(self, stages: int, blocks: int, k_tiles: int) -> float:
        """The cycles of `blocks` on one SM. Shared memory bandwidth limits small thread tiles."""
        accumulators, loads = prod(self.thread_tile.shape), sum(self.thread_tile.shape) / 4
        slowness = 128 / self.target.features.fma_lanes * self.contraction.accumulator.itemsize / 4
        k_tile = self.k_tiling.tile_k * max(accumulators * slowness + loads, 12 * loads)
        k_tile *= self.thread_tile.slowness + LONG_LOOP * (self.k_tiling.tile_k > 24)
        fetching = FETCHED_BYTE * self.stage_bytes
        for each in (self.a, self.b):
            (lines, sectors), copies = each.traffic, each.lanes.copies
            fetching += (
                copies * (LINE_IN_L1 * lines + FETCHED_SECTOR * sectors) * self.copiers / WARP
            )
            k_tile += copies * (COPY + COPIED_LINE * lines)
            k_tile += COPY_UPKEEP * each.instructions
        ends = PROLOGUE_PER_K * self.k_tiling.tile_k + STORE * accumulators / self.stored_vector
        warps = ceil_div(blocks * self.copiers, 4 * WARP)
        issue_rate = ISSUE_RATE * (1 - LONE_WARP / warps**2)
        busy = warps * (k_tiles * k_tile + ends) / issue_rate
        waiting = k_tiles * max(K_TILE_LATENCY + LOAD_LATENCY / (stages - 1), blocks * fetching)
        return cost.overlapped(busy, waiting) + LATENCY / blocks
