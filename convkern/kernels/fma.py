"""The FMA core (see `templates/gemm/fma_core.cu`): any problem, any type, any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.algorithm import Algorithm
from convkern.kernels.gather import Input
from convkern.kernels.output import Output, with_columns_contiguous
from convkern.kernels.pack import pack
from convkern.kernels.program import Launch, Program
from convkern.kernels.schedule import Schedule
from convkern.kernels.stepping import Stepping
from convkern.problems import Problem
from convkern.problems.target import Target


@dataclass(frozen=True, repr=False)
class Fma(Algorithm):
    tile: tuple[int, int]
    thread: tuple[int, int]
    lanes_down: int = 4
    depth: int = 16
    stages: int = 3
    resident: int = 2
    cuts: int = 1
    run: int = 0
    by_column: bool = False
    packed: str = ""

    @property
    def threads(self) -> int:
        return self.tile[0] * self.tile[1] // (self.thread[0] * self.thread[1])

    def estimate(self, problem: Problem, target: Target) -> float:
        return 0

    def build(self, problem: Problem, target: Target) -> Program:
        c = with_columns_contiguous(problem.contraction)
        before = Program()
        if "a" in self.packed:
            before, packed = pack(c.a, c.sizes, c.rows)
            c = replace(c, a=packed)
        if "b" in self.packed:
            more, packed = pack(c.b, c.sizes, c.columns)
            before += more
            c = replace(c, b=packed)
        stepping = Stepping.choose(c, self.depth)
        staged = problem.dtype.accumulator
        a = Input(stepping, c.a, c.rows, self.tile[0], self.threads, staged, target)
        b = Input(stepping, c.b, c.columns, self.tile[1], self.threads, staged, target)
        schedule = Schedule(c, *self.tile, stepping.steps, target.multiprocessors * self.resident, self.cuts)
        output = Output(c)
        launch = Launch(
            "gemm/fma_core.cu",
            dict(core=self, a=a, b=b, output=output, schedule=schedule, depth=stepping.depth, run=self.run, resident=self.resident),
            {"a": c.a.name, "b": c.b.name} | output.arrays | schedule.arrays,
            blocks=schedule.pieces,
            threads=self.threads,
            shared_bytes=self.stages * (a.stage_bytes + b.stage_bytes),
            scalars=output.scalars,
            wide=needs_64_bits(c),
        )
        return before + Program((launch,)) + schedule.finish()


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[Fma]:
    if problem.dtype.itemsize == 8:
        yield Fma((64, 64), (4, 4), depth=8)
        yield Fma((64, 64), (4, 4), depth=8, cuts=3)
        return
    yield Fma((128, 128), (8, 8))
    yield Fma((128, 128), (8, 8), cuts=3)
    yield Fma((32, 64), (4, 4), run=2)
    if not with_columns_contiguous(problem.contraction).a.bounds:
        yield Fma((64, 128), (8, 8), packed="a")
