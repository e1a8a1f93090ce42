"""The FMA core (see `templates/gemm/fma_core.cu`): any problem, any type, any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

from convkern.kernels import cost
from convkern.kernels.addressing import innermost, needs_64_bits, vector_length
from convkern.kernels.algorithm import Algorithm, remembered
from convkern.kernels.gather import WARP, Input
from convkern.kernels.output import Output, with_columns_contiguous
from convkern.kernels.pack import pack
from convkern.kernels.program import Launch, Program
from convkern.kernels.schedule import Schedule, promising_tiles, ranked_tiles, shared_tile
from convkern.kernels.stepping import Stepping
from convkern.problems import Problem
from convkern.problems.contraction import Contraction
from convkern.problems.dtypes import DType
from convkern.problems.family import Family
from convkern.problems.gradients import InputGradient
from convkern.problems.sizes import RunTime, known
from convkern.problems.target import KIB, REGISTERS, Pipe, Target

RUN = 1024
"""The most terms that are summed one after another, under "auto" and in a weight gradient."""
DEEPEST_SHARED_STEP = 64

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


class Shape(NamedTuple):
    """How a tile is shared among threads."""

    thread: tuple[int, int]
    lanes_down: int
    registers: int
    slowness: float = 1
    """As measured, against what its instructions suggest."""


SHAPES = {
    (128, 128): Shape((8, 8), 4, 128),
    (64, 128): Shape((8, 8), 4, 128),
    (128, 64): Shape((8, 8), 4, 128),
    (96, 128): Shape((12, 8), 4, 168),
    (128, 96): Shape((8, 12), 8, 168, 1.1),
    (64, 64): Shape((8, 4), 4, 100),
    (32, 128): Shape((8, 4), 4, 100),
    (128, 32): Shape((8, 4), 4, 100),
    (32, 32): Shape((4, 4), 4, 100),
    (16, 64): Shape((4, 4), 4, 128),
    (64, 16): Shape((4, 4), 8, 128),
}
DOUBLE_SHAPES = {
    (64, 64): Shape((4, 4), 4, 128),
    (32, 32): Shape((4, 4), 4, 168),
    (16, 64): Shape((4, 4), 4, 168),
    (64, 16): Shape((4, 4), 8, 168),
}


@dataclass(frozen=True, repr=False)
class Fma(Algorithm):
    tile: tuple[int, int]
    depth: int = 16
    cuts: int = 1
    packed: str = ""
    """Which of the operands "a" and "b" a pre-pass makes contiguous across the tile."""
    in_runs: bool = False
    """Whether long sums are done in runs, which keeps their error from growing."""
    joined: bool = False

    takes_any_taps = True

    def build(self, problem: Problem, target: Target) -> Program:
        core, schedule = self._core(problem, target)
        return core.program(schedule)

    def estimate(self, problem: Problem, target: Target) -> float:
        core, schedule = self._core(problem, target)
        packs = [cost.extra_pass(2.4 * size, target) for size in core.prepasses.buffers.values()]
        seconds = sum(packs) + cost.main_pass(problem, schedule, target, core.wave_cycles)
        return cost.as_the_caller_sees(seconds, 1 + len(packs) + schedule.needs_finish)

    def _share(self, problem: Problem, varying: Problem, target: Target) -> Program | None:
        own, model = self._core(problem, target)
        c = with_columns_contiguous(varying.contraction)
        stepping = own.stepping.over(c)
        if stepping and not any(known(c.sizes[axis]) for axis in c.depth):
            stepping = stepping.with_any_box()
        if not stepping or stepping.depth > DEEPEST_SHARED_STEP:
            return None
        tile = self.tile if model.has_tail else shared_tile(c, _shapes(problem), target, 3)
        core = _Core(varying, target, Fma(tile, in_runs=self.in_runs), stepping, own.run)
        return core.program(core.schedule.following(model))

    def _core(self, problem: Problem, target: Target) -> "tuple[_Core, Schedule]":
        core = _uncut(problem, target, replace(self, cuts=1, joined=False))
        return core, replace(core.schedule, cuts=self.cuts, joined=self.joined)


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[Fma]:
    c = with_columns_contiguous(problem.contraction)
    accurate = problem.dtype is DType.FLOAT32 and precision == "auto"
    accurate |= problem.statement.sums_pixels and problem.dtype is not DType.FLOAT64
    in_runs = accurate and _is_long(c)
    depths = (16, 32) if c.count(c.depth) >= 512 else (16,)
    if problem.dtype is DType.FLOAT64:
        depths = (8,)
    tiles = promising_tiles(c, _shapes(problem), target)
    for tile, depth, packed in product(tiles, depths, _packings(c)):
        algorithm = Fma(tile, depth, packed=packed, in_runs=in_runs)
        core = _uncut(problem, target, algorithm)
        if core.shared_bytes <= target.block_shared_bytes:
            yield from (replace(algorithm, cuts=cuts) for cuts in core.schedule.useful_cuts(target))
            joins = core.schedule.useful_joins(target)
            yield from (replace(algorithm, cuts=cuts, joined=True) for cuts in joins)


def fallback(problem: Problem, target: Target, flag: str) -> Program:
    """Computes the problem again if the buffer `flag` is set. One kernel serves all sizes."""
    families: Iterator[Family[Problem]] = problem.families()
    shared = next(families).shared
    if isinstance(shared, InputGradient):
        shared = shared.with_any_taps()
    c = with_columns_contiguous(shared.contraction)
    tile = ranked_tiles(c, SHAPES, target)[0]
    core = _Core(shared, target, Fma(tile, in_runs=_is_long(c)))
    schedule = core.schedule
    # Cuts cost a launch that mostly does nothing, so they are only for a few very long sums.
    if 2 * schedule.tiles < schedule.wave and schedule.steps > 512:
        schedule = replace(schedule, cuts=schedule.useful_cuts(target)[-1])
    return Program((core.launch(schedule, flag),)) + schedule.finish(flag)


def _is_long(c: Contraction) -> bool:
    return not known(c.count(c.depth)) or c.count(c.depth) > 2 * RUN


def _shapes(problem: Problem) -> dict[tuple[int, int], Shape]:
    return DOUBLE_SHAPES if problem.dtype is DType.FLOAT64 else SHAPES


def _packings(c: Contraction) -> list[str]:
    """Packing pays for an operand that cannot be copied in vectors, and is read many times."""
    options = [
        ("", name)
        for name, operand, axes, others in (
            ("a", c.a, c.rows, c.columns),
            ("b", c.b, c.columns, c.rows),
        )
        if not operand.bounds
        and c.count(axes + c.depth)
        and c.count(others) >= 1024
        and c.count(axes[-1:]) % 4 == 0
        and vector_length(operand, c.sizes, innermost(axes), 4) == 1
    ]
    return ["".join(names) for names in product(*options)]


class _Core:
    """The main kernel for one problem, apart from how its last wave is cut."""

    def __init__(
        self,
        problem: Problem,
        target: Target,
        algorithm: Fma,
        stepping: Stepping | None = None,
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
        self.stepping = stepping or Stepping.choose(c, algorithm.depth)
        self.run = run or RUN // self.stepping.depth
        staged = problem.dtype.accumulator
        self.a = Input(self.stepping, c.a, c.rows, algorithm.tile[0], self.threads, staged, target)
        self.b = Input(
            self.stepping, c.b, c.columns, algorithm.tile[1], self.threads, staged, target
        )
        stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        # Copies through registers need some of their own, and gain nothing from a third stage.
        direct = self.a.asynchronous and self.b.asynchronous
        by_registers = REGISTERS // (self.threads * (self.shape.registers + 40 * (not direct)))
        roomy = (3 * stage_bytes + KIB) * by_registers <= target.shared_bytes
        self.stages = 3 if direct and roomy else 2
        self.shared_bytes = self.stages * stage_bytes
        self.resident = max(min(by_registers, target.shared_bytes // (self.shared_bytes + KIB)), 1)

    @cached_property
    def schedule(self) -> Schedule:
        wave = self.target.multiprocessors * self.resident
        return Schedule(self.contraction, *self.algorithm.tile, self.stepping.steps, wave)

    def program(self, schedule: Schedule) -> Program:
        return self.prepasses + Program((self.launch(schedule),)) + schedule.finish()

    def launch(self, schedule: Schedule, flag: str | None = None) -> Launch:
        """With a `flag`, one wave of blocks that do nothing unless that buffer is set."""
        c, output, depth = self.contraction, Output(self.contraction), self.stepping.depth
        longest = schedule.steps if schedule.whole_tiles else schedule.split_steps
        run = self.run if self.algorithm.in_runs else max(longest, 1)
        if not known(schedule.steps):  # One kernel then serves short sums and long ones.
            run = RunTime(run)
        needs_runs = not known(run) or (run < longest if known(longest) else self.algorithm.in_runs)
        inputs = {"a": c.a.name, "b": c.b.name} | ({"flag": flag} if flag else {})
        return Launch(
            "gemm/fma_core.cu",
            dict(
                a=self.a,
                b=self.b,
                output=output,
                schedule=schedule,
                shape=self.shape,
                depth=depth,
                stages=self.stages,
                resident=self.resident,
                run=run if needs_runs else None,
                guarded=bool(flag),
            ),
            inputs | output.arrays | schedule.arrays,
            blocks=min(schedule.pieces, schedule.wave) if flag else schedule.pieces,
            threads=self.threads,
            shared_bytes=max(self.shared_bytes, schedule.joined_bytes),
            cluster=schedule.cluster,
            scalars=output.scalars,
            wide=needs_64_bits(c),
            # Many blocks that start early crowd onto the first free multiprocessors.
            early=bool(flag) or schedule.joined,
            work=schedule.work(Pipe.plain(c.a.dtype), depth, self.target),
            summation=("fma", self.stepping.summation, schedule.summation, min(run, longest)),
        )

    def wave_cycles(self, blocks: int, steps: int) -> float:
        """Shared memory feeds four schedulers, and so limits small thread tiles."""
        sums, loads = prod(self.shape.thread), sum(self.shape.thread) / 4
        slowness = 128 / self.target.fma_lanes * self.contraction.out.dtype.accumulator.itemsize / 4
        step = self.stepping.depth * max(sums * slowness + loads, 12 * loads)
        step *= self.shape.slowness + LONG_LOOP * (self.stepping.depth > 24)
        for each in (self.a, self.b):
            step += each.lanes.copies * (COPY + COPIED_LINE * each.lines(each.lanes))
            step += COPY_UPKEEP * each.cost(each.lanes)
        ends = TILE_OF_A_SLOT * self.stepping.depth + STORE * sums / self.stored_vector
        warps = -(-blocks * self.threads // (4 * WARP))
        issue_rate = ISSUE_RATE * (1 - LONE_WARP / warps**2)
        busy = warps * (steps * step + ends) / issue_rate
        return max(busy, STEP_LATENCY * steps) + LATENCY / blocks


_uncut = remembered(_Core)
