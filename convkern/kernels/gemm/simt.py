"""The SIMT implicit GEMM (see `templates/gemm/simt_gemm.cu`): any problem, any type, any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

from convkern.arch.features import WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.dim import ceil_div, dynamic, is_static
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program
from convkern.kernels import cost
from convkern.kernels.addressing import innermost, needs_64_bits, vector_length
from convkern.kernels.cost import remembered
from convkern.kernels.epilogue import cost as epilogue_cost
from convkern.kernels.epilogue.output import Output, with_columns_contiguous
from convkern.kernels.gemm.multistage import stages_for
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.split_k import gemm_seconds, reduction, split_options
from convkern.kernels.gemm.tiles import promising_tiles, shared_tile
from convkern.kernels.load.cp_async import CpAsyncLoad
from convkern.kernels.load.k_tiling import KTiling
from convkern.kernels.prepass.pack import pack

RUN = 1024
"""The most terms that are summed one after another, under "auto" and in a wgrad."""
LARGEST_DYNAMIC_TILE_K = 64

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
LATE_OPERANDS = 0.6
"""The share of the time to read an epilogue's operands that nothing overlaps."""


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


@dataclass(frozen=True, repr=False)
class Simt(Algorithm):
    tile: TileShape
    tile_k: int = 16
    split_k: int = 1
    packed: str = ""
    """Which of the operands "a" and "b" a pre-pass makes MN-major."""
    in_runs: bool = False
    """Whether a long K is accumulated in runs, which keeps the error from growing."""
    cluster_reduction: bool = False

    name = "simt"
    takes_any_taps = True

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.program(schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        mainloop, schedule = self._mainloop(problem, target)
        sizes = mainloop.prepasses.buffers.values()
        packs = [cost.extra_pass(2.4 * int(size), target) for size in sizes]
        wave_cycles = partial(mainloop.wave_cycles, mainloop.stages(schedule))
        atomics = epilogue_cost.atomics(mainloop.contraction, WARP)
        seconds = sum(packs) + gemm_seconds(problem, schedule, target, wave_cycles, atomics)
        late = sum(tensor.stored_bytes for tensor in problem.epilogue.tensors)
        seconds += cost.streaming(LATE_OPERANDS * late, target)
        return cost.as_the_caller_sees(seconds, 1 + len(packs) + schedule.needs_reduction)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        own, model = self._mainloop(problem, target)
        c = with_columns_contiguous(varying.contraction)
        k_tiling = own.k_tiling.over(c)
        if k_tiling and not any(is_static(c.sizes[axis]) for axis in c.k_axes):
            k_tiling = k_tiling.with_dynamic_box()
        if not k_tiling or k_tiling.tile_k > LARGEST_DYNAMIC_TILE_K:
            return None
        tile = self.tile if model.has_tail else shared_tile(c, _thread_tiles(problem), target, 3)
        mainloop = _Mainloop(varying, target, Simt(tile, in_runs=self.in_runs), k_tiling, own.run)
        return mainloop.program(mainloop.schedule.following(model))

    def _mainloop(self, problem: GemmProblem, target: Target) -> "tuple[_Mainloop, Schedule]":
        mainloop = _unsplit(problem, target, replace(self, split_k=1, cluster_reduction=False))
        return mainloop, mainloop.schedule.split(self.split_k, self.cluster_reduction)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Simt]:
    c = with_columns_contiguous(problem.contraction)
    accurate = problem.dtype is DType.FLOAT32 and precision == "auto"
    accurate |= problem.implicit_gemm.is_wgrad and problem.dtype is not DType.FLOAT64
    in_runs = accurate and c.k > 2 * RUN
    tile_ks = (16, 32) if c.k >= 512 else (16,)
    if problem.dtype is DType.FLOAT64:
        tile_ks = (8,)
    tiles = promising_tiles(c, _thread_tiles(problem), target)
    for tile, tile_k, packed in product(tiles, tile_ks, _packings(c)):
        algorithm = Simt(tile, tile_k, packed=packed, in_runs=in_runs)
        mainloop = _unsplit(problem, target, algorithm)
        if mainloop.fewest_stages * mainloop.stage_bytes <= target.block_shared_bytes:
            for split_k, in_cluster in split_options(mainloop.schedule, target):
                yield replace(algorithm, split_k=split_k, cluster_reduction=in_cluster)


def _thread_tiles(problem: GemmProblem) -> dict[TileShape, ThreadTile]:
    return FP64_THREAD_TILES if problem.dtype is DType.FLOAT64 else THREAD_TILES


def _packings(c: Contraction) -> list[str]:
    """Packing pays for an operand that cannot be copied in vectors, and is read many times."""
    options = [
        ("", role)
        for role, (operand, axes), others in (("a", c.side("a"), c.n), ("b", c.side("b"), c.m))
        if not operand.bounds
        and c.count(axes + c.k_axes)
        and others >= 1024
        and c.count(axes[-1:]) % 4 == 0
        and vector_length(operand, c.sizes, innermost(axes), 4) == 1
    ]
    return ["".join(names) for names in product(*options)]


class _Mainloop:
    """The main kernel for one problem, whatever its split-K."""

    def __init__(
        self,
        problem: GemmProblem,
        target: Target,
        algorithm: Simt,
        k_tiling: KTiling | None = None,
        run: int = 0,
    ) -> None:
        """A kernel with dynamic sizes is given its k-tiles, and how many of them make a run."""
        self.target, self.algorithm = target, algorithm
        self.thread_tile = _thread_tiles(problem)[algorithm.tile]
        self.threads = prod(algorithm.tile) // prod(self.thread_tile.shape)
        c = with_columns_contiguous(problem.contraction)
        self.prepasses = Program()
        for name in algorithm.packed:
            prepass, c = pack(c, name, c.side(name)[1])
            self.prepasses += prepass
        self.contraction, self.stored_vector = c, Output(c).vector
        self.k_tiling = k_tiling or KTiling.choose(c, algorithm.tile_k)
        self.run = run or RUN // self.k_tiling.tile_k
        self.a, self.b = (
            CpAsyncLoad(self.k_tiling, *c.side(role), mn, self.threads, problem.accumulator, target)
            for role, mn in zip("ab", algorithm.tile, strict=True)
        )
        self.stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        # Copies through registers need some of their own, and gain nothing from a third stage.
        self.asynchronous = self.a.asynchronous and self.b.asynchronous
        registers = self.thread_tile.registers + 40 * (not self.asynchronous)
        limits = partial(occupancy, target, self.threads, registers)
        held = [limits(n * self.stage_bytes).blocks for n in range(4)]
        self.fewest_stages = 3 if self.asynchronous and held[3] == held[0] else 2
        self.resident = max(held[self.fewest_stages], 1)
        wave = target.multiprocessors * self.resident
        self.schedule = Schedule(c, *algorithm.tile, self.k_tiling.k_tiles, wave)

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
        run = self.run if self.algorithm.in_runs else max(longest, 1)
        if not is_static(schedule.k_tiles):  # One kernel then serves a short K and a long one.
            run = dynamic(run)
        is_long = run < longest if is_static(longest) else self.algorithm.in_runs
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
            threads=self.threads,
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
                copies * (LINE_IN_L1 * lines + FETCHED_SECTOR * sectors) * self.threads / WARP
            )
            k_tile += copies * (COPY + COPIED_LINE * lines)
            k_tile += COPY_UPKEEP * each.instructions
        ends = PROLOGUE_PER_K * self.k_tiling.tile_k + STORE * accumulators / self.stored_vector
        warps = ceil_div(blocks * self.threads, 4 * WARP)
        issue_rate = ISSUE_RATE * (1 - LONE_WARP / warps**2)
        busy = warps * (k_tiles * k_tile + ends) / issue_rate
        waiting = k_tiles * max(K_TILE_LATENCY + LOAD_LATENCY / (stages - 1), blocks * fetching)
        return cost.overlapped(busy, waiting) + LATENCY / blocks


_unsplit = remembered(_Mainloop)
FAMILY = KernelFamily(candidates, cost.fma_bound)
