"""The FMA core (see `templates/gemm/simt_gemm.cu`): any problem, any type, any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

from convkern.arch.features import WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.dim import dynamic, is_static
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program
from convkern.kernels import cost
from convkern.kernels.addressing import innermost, needs_64_bits, vector_length
from convkern.kernels.cost import remembered
from convkern.kernels.epilogue import Output, with_columns_contiguous
from convkern.kernels.gemm.scheduler import Schedule
from convkern.kernels.gemm.split_k import gemm_seconds, reduction, useful_clusters, useful_splits
from convkern.kernels.gemm.tiles import promising_tiles, ranked_tiles, shared_tile
from convkern.kernels.load.cp_async import CpAsyncLoad
from convkern.kernels.load.k_tiling import KTiling
from convkern.kernels.prepass.pack import pack

RUN = 1024
"""The most terms that are summed one after another, under "auto" and in a weight gradient."""
LARGEST_SHARED_TILE_K = 64

# The cost model, fitted to timings on an H100. In instructions of one thread:
COPY = 0.894
COPIED_LINE = 0.0625
COPY_UPKEEP = 3.85
TILE_OF_A_SLOT = 1.59
STORE = 22.5
# In cycles:
LATENCY = 6020.0
STEP_LATENCY = 500.0
# The instructions that a scheduler starts in a cycle, and the share of them that one warp misses:
ISSUE_RATE = 0.942
LONE_WARP = 0.367
# The share that a loop loses if it is too long for the instruction cache:
LONG_LOOP = 0.04


class ThreadTile(NamedTuple):
    """How a tile is shared among threads."""

    thread: tuple[int, int]
    lanes_down: int
    registers: int
    slowness: float = 1
    """As measured, against what its instructions suggest."""


SHAPES = {
    (128, 128): ThreadTile((8, 8), 4, 128),
    (64, 128): ThreadTile((8, 8), 4, 128),
    (128, 64): ThreadTile((8, 8), 4, 128),
    (96, 128): ThreadTile((12, 8), 4, 168),
    (128, 96): ThreadTile((8, 12), 8, 168, 1.1),
    (64, 64): ThreadTile((8, 4), 4, 96),
    (32, 128): ThreadTile((8, 4), 4, 96),
    (128, 32): ThreadTile((8, 4), 4, 96),
    (32, 32): ThreadTile((4, 4), 4, 96),
    (16, 64): ThreadTile((4, 4), 4, 128),
    (64, 16): ThreadTile((4, 4), 8, 128),
}
DOUBLE_SHAPES = {
    (64, 64): ThreadTile((4, 4), 4, 128),
    (32, 32): ThreadTile((4, 4), 4, 168),
    (16, 64): ThreadTile((4, 4), 4, 168),
    (64, 16): ThreadTile((4, 4), 8, 168),
}


@dataclass(frozen=True, repr=False)
class Simt(Algorithm):
    tile: tuple[int, int]
    tile_k: int = 16
    split_k: int = 1
    packed: str = ""
    """Which of the operands "a" and "b" a pre-pass makes contiguous across the tile."""
    in_runs: bool = False
    """Whether long sums are done in runs, which keeps their error from growing."""
    cluster_reduction: bool = False

    name = "simt"
    takes_any_taps = True

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.program(schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        mainloop, schedule = self._mainloop(problem, target)
        packs = [
            cost.extra_pass(2.4 * int(size), target) for size in mainloop.prepasses.buffers.values()
        ]
        seconds = sum(packs) + gemm_seconds(problem, schedule, target, mainloop.wave_cycles)
        return cost.as_the_caller_sees(seconds, 1 + len(packs) + schedule.needs_reduction)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        own, model = self._mainloop(problem, target)
        c = with_columns_contiguous(varying.contraction)
        k_tiling = own.k_tiling.over(c)
        if k_tiling and not any(is_static(c.sizes[axis]) for axis in c.k_axes):
            k_tiling = k_tiling.with_any_box()
        if not k_tiling or k_tiling.tile_k > LARGEST_SHARED_TILE_K:
            return None
        tile = self.tile if model.has_tail else shared_tile(c, _shapes(problem), target, 3)
        mainloop = _Mainloop(varying, target, Simt(tile, in_runs=self.in_runs), k_tiling, own.run)
        return mainloop.program(mainloop.schedule.following(model))

    def _mainloop(self, problem: GemmProblem, target: Target) -> "tuple[_Mainloop, Schedule]":
        mainloop = _unsplit(problem, target, replace(self, split_k=1, cluster_reduction=False))
        return mainloop, replace(
            mainloop.schedule, split_k=self.split_k, cluster_reduction=self.cluster_reduction
        )


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Simt]:
    c = with_columns_contiguous(problem.contraction)
    accurate = problem.dtype is DType.FLOAT32 and precision == "auto"
    accurate |= problem.implicit_gemm.is_wgrad and problem.dtype is not DType.FLOAT64
    in_runs = accurate and _is_long(c)
    tile_ks = (16, 32) if c.k >= 512 else (16,)
    if problem.dtype is DType.FLOAT64:
        tile_ks = (8,)
    tiles = promising_tiles(c, _shapes(problem), target)
    for tile, tile_k, packed in product(tiles, tile_ks, _packings(c)):
        algorithm = Simt(tile, tile_k, packed=packed, in_runs=in_runs)
        mainloop = _unsplit(problem, target, algorithm)
        if mainloop.shared_bytes <= target.block_shared_bytes:
            yield from (
                replace(algorithm, split_k=split_k)
                for split_k in useful_splits(mainloop.schedule, target)
            )
            joins = useful_clusters(mainloop.schedule, target)
            yield from (
                replace(algorithm, split_k=split_k, cluster_reduction=True) for split_k in joins
            )


def fallback(problem: GemmProblem, target: Target, flag: str) -> Program:
    """Computes the problem again if the buffer `flag` is set. One kernel serves all sizes."""
    shared = next(problem.size_classes()).dynamic.with_any_taps()
    c = with_columns_contiguous(shared.contraction)
    tile = ranked_tiles(c, SHAPES, target)[0]
    mainloop = _Mainloop(shared, target, Simt(tile, in_runs=_is_long(c)))
    schedule = mainloop.schedule
    # Cuts cost a launch that mostly does nothing, so they are only for a few very long sums.
    if 2 * schedule.tiles < schedule.wave and schedule.k_tiles > 512:
        schedule = replace(schedule, split_k=useful_splits(schedule, target)[-1])
    return Program((mainloop.launch(schedule, flag),)) + reduction(schedule, flag)


def _is_long(c: Contraction) -> bool:
    return not is_static(c.k) or c.k > 2 * RUN


def _shapes(problem: GemmProblem) -> dict[tuple[int, int], ThreadTile]:
    return DOUBLE_SHAPES if problem.dtype is DType.FLOAT64 else SHAPES


def _packings(c: Contraction) -> list[str]:
    """Packing pays for an operand that cannot be copied in vectors, and is read many times."""
    options = [
        ("", name)
        for name, operand, axes, others in (
            ("a", c.a, c.m_axes, c.n_axes),
            ("b", c.b, c.n_axes, c.m_axes),
        )
        if not operand.bounds
        and c.count(axes + c.k_axes)
        and c.count(others) >= 1024
        and c.count(axes[-1:]) % 4 == 0
        and vector_length(operand, c.sizes, innermost(axes), 4) == 1
    ]
    return ["".join(names) for names in product(*options)]


class _Mainloop:
    """The main kernel for one problem, apart from how its last wave is cut."""

    def __init__(
        self,
        problem: GemmProblem,
        target: Target,
        algorithm: Simt,
        k_tiling: KTiling | None = None,
        run: int = 0,
    ) -> None:
        """A kernel that is shared among sizes is told its steps, and how many make a run."""
        self.target, self.algorithm = target, algorithm
        self.shape = _shapes(problem)[algorithm.tile]
        self.threads = prod(algorithm.tile) // prod(self.shape.thread)
        c = with_columns_contiguous(problem.contraction)
        self.prepasses = Program()
        for name in algorithm.packed:
            prepass, c = pack(c, name, c.side(name)[1])
            self.prepasses += prepass
        self.contraction, self.stored_vector = c, Output(c).vector
        self.k_tiling = k_tiling or KTiling.choose(c, algorithm.tile_k)
        self.run = run or RUN // self.k_tiling.tile_k
        staged = problem.accumulator
        self.a = CpAsyncLoad(
            self.k_tiling, c.a, c.m_axes, algorithm.tile[0], self.threads, staged, target
        )
        self.b = CpAsyncLoad(
            self.k_tiling, c.b, c.n_axes, algorithm.tile[1], self.threads, staged, target
        )
        stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        # Copies through registers need some of their own, and gain nothing from a third stage.
        direct = self.a.asynchronous and self.b.asynchronous
        registers = self.shape.registers + 40 * (not direct)
        held = [
            occupancy(target, self.threads, registers, n * stage_bytes).blocks for n in range(4)
        ]
        self.stages = 3 if direct and held[3] == held[0] else 2
        self.shared_bytes, self.resident = self.stages * stage_bytes, max(held[self.stages], 1)

    @cached_property
    def schedule(self) -> Schedule:
        wave = self.target.multiprocessors * self.resident
        return Schedule(self.contraction, *self.algorithm.tile, self.k_tiling.k_tiles, wave)

    def program(self, schedule: Schedule) -> Program:
        return self.prepasses + Program((self.launch(schedule),)) + reduction(schedule)

    def launch(self, schedule: Schedule, flag: str | None = None) -> Launch:
        """With a `flag`, one wave of blocks that do nothing unless that buffer is set."""
        c, output, tile_k = self.contraction, Output(self.contraction), self.k_tiling.tile_k
        longest = schedule.k_tiles if schedule.whole_tiles else schedule.k_tiles_per_split
        run = self.run if self.algorithm.in_runs else max(longest, 1)
        if not is_static(schedule.k_tiles):  # One kernel then serves short sums and long ones.
            run = dynamic(run)
        needs_runs = not is_static(run) or (
            run < longest if is_static(longest) else self.algorithm.in_runs
        )
        inputs = {"a": c.a.name, "b": c.b.name} | ({"flag": flag} if flag else {})
        return Launch(
            "gemm/simt_gemm.cu",
            dict(
                a=self.a,
                b=self.b,
                output=output,
                schedule=schedule,
                shape=self.shape,
                tile_k=tile_k,
                stages=self.stages,
                resident=self.resident,
                run=run if needs_runs else None,
            ),
            inputs | output.arrays | schedule.arrays,
            blocks=min(schedule.work_tiles, schedule.wave) if flag else schedule.work_tiles,
            threads=self.threads,
            shared_bytes=max(self.shared_bytes, schedule.cluster_bytes),
            cluster=schedule.cluster,
            scalars=output.scalars,
            wide=needs_64_bits(c),
            # Many blocks that start early crowd onto the first free multiprocessors.
            pdl=bool(flag) or schedule.cluster_reduction,
            work=schedule.work(c.a.dtype.fma_pipe, tile_k, self.target),
            is_fallback=bool(flag),
            summation=("simt", self.k_tiling.summation, schedule.summation, min(run, longest)),
        )

    def wave_cycles(self, blocks: int, k_tiles: int) -> float:
        """Shared memory feeds four schedulers, and so limits small thread tiles."""
        accumulators, loads = prod(self.shape.thread), sum(self.shape.thread) / 4
        slowness = 128 / self.target.features.fma_lanes * self.contraction.accumulator.itemsize / 4
        step = self.k_tiling.tile_k * max(accumulators * slowness + loads, 12 * loads)
        step *= self.shape.slowness + LONG_LOOP * (self.k_tiling.tile_k > 24)
        for each in (self.a, self.b):
            step += each.lanes.copies * (COPY + COPIED_LINE * each.lines(each.lanes))
            step += COPY_UPKEEP * each.cost(each.lanes)
        ends = TILE_OF_A_SLOT * self.k_tiling.tile_k + STORE * accumulators / self.stored_vector
        warps = -(-blocks * self.threads // (4 * WARP))
        issue_rate = ISSUE_RATE * (1 - LONE_WARP / warps**2)
        busy = warps * (k_tiles * step + ends) / issue_rate
        return max(busy, STEP_LATENCY * k_tiles) + LATENCY / blocks


_unsplit = remembered(_Mainloop)


FAMILY = KernelFamily(candidates, cost.fma_bound)
