"""Sums along the lines of an operand (see `templates/gemm/reduce.cu`), and the bias gradient."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from convkern.kernels import cost
from convkern.kernels.addressing import Walk, may_overflow
from convkern.kernels.algorithm import Algorithm
from convkern.kernels.program import Launch, Program
from convkern.kernels.source import Source
from convkern.problems import Problem
from convkern.problems.contraction import Linear, Operand
from convkern.problems.dtypes import DType
from convkern.problems.sizes import RunTime, ceil_div, known, like
from convkern.problems.target import Target

THREADS = 256
BLOCKS_A_MULTIPROCESSOR = 8
GROUP = 8
FEWEST_GROUPS = 4
"""Of one thread, for a cut to be worth its while."""


@dataclass(frozen=True, repr=False)
class Reduce(Algorithm):
    cut: bool
    """Whether several blocks may share a channel, which takes workspace and a second pass."""

    def build(self, problem: Problem, target: Target) -> Program:
        c = problem.statement
        source = Source.of(c, "a", c.depth, GROUP, GROUP)
        return reduce(source, c.out, target if self.cut else None)

    def estimate(self, problem: Problem, target: Target) -> float:
        launches = self.build(problem, target).launches
        busy = min(launches[0].blocks / target.multiprocessors / 4, 1) if launches else 1
        seconds = cost.extra_pass(problem.inputs[0].nbytes / busy, target)
        return cost.as_the_caller_sees(seconds, len(launches))


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[Reduce]:
    yield from (Reduce(cut=False), Reduce(cut=True))


def reduce(source: Source, out: Operand, fill: Target | None, tallies: str = "") -> Program:
    """One result for each line, at its place in `out`. Lines are cut until they `fill` a GPU.

    With `tallies`, the results are norms rather than sums, and that buffer gets a 0 for each.
    """
    places = replace(
        Walk.over([out.offset], source.sizes, source.line_axes), start=(out.offset.start,)
    )
    whole = _launch(source, out.name, out.dtype, places, 1, tallies)
    if not (fill and whole.blocks):
        return Program((whole,) if whole.blocks else ())
    workers = THREADS // _lanes(_in_patches(source))
    wanted = fill.multiprocessors * BLOCKS_A_MULTIPROCESSOR // whole.blocks
    cuts = like(max(min(wanted, source.groups // (workers * FEWEST_GROUPS)), 1), source.groups)
    if known(cuts) and cuts == 1:
        return Program((whole,))

    name, dtype = f"parts of {out.name}", out.dtype.accumulator
    lines = Walk.over([Linear({"line": 1})], {"line": source.lines}, ("line",))
    first = Program((_launch(source, name, dtype, lines, cuts, tallies),))
    return first + of_parts(name, cuts, source.lines, out, places, tallies)


def of_parts(
    name: str, parts: int, lines: int, out: Operand, places: Walk, tallies: str = ""
) -> Program:
    """Combines the buffer `name`, which holds a sum for each line in each of its parts."""
    dtype = out.dtype.accumulator
    stored = Operand(name, dtype, Linear({"line": 1, "part": lines}))
    source = Source(stored, {"line": lines, "part": RunTime(parts)}, ("line",), ("part",), 1, 1)
    launch = _launch(source, out.name, out.dtype, places, 1, tallies)
    return Program((launch,), {name: parts * lines * dtype.itemsize})


def _launch(
    source: Source, name: str, dtype: DType, places: Walk, cuts: int, tallies: str
) -> Launch:
    source = _in_patches(source)
    lanes = _lanes(source)
    few = known(source.groups) and source.groups < THREADS // lanes
    workers = 1 << max(source.groups - 1, 0).bit_length() if few else THREADS // lanes
    reaches = [abs(leg.size * leg.move[0]) for leg in places.legs]
    return Launch(
        "gemm/reduce.cu",
        dict(source=source, target=places, result=dtype, norms=bool(tallies))
        | dict(lanes=lanes, workers=workers, cuts=cuts),
        {"source": source.operand.name, "target": name} | ({"tallies": tallies} if tallies else {}),
        blocks=ceil_div(source.lines // source.line_vector * workers, THREADS) * cuts,
        threads=THREADS,
        shared_bytes=THREADS * DType.FLOAT64.itemsize,
        wide=source.wide or may_overflow([], {}, [sum(reaches), source.columns]),
        early=True,
        # Workers that get no group add zeros, and a sum of parts has only one way to go.
        summation=None if source.group == 1 else ("reduce", lanes, cuts),
    )


def _in_patches(source: Source) -> Source:
    return replace(source.merged(), most_lines=4)


def _lanes(source: Source) -> int:
    """Enough neighbouring lines for whole cache lines, if it is they that are contiguous."""
    if not source.transposes:
        return 1
    patches = source.lines // source.line_vector
    return min(
        128 // (source.line_vector * source.operand.dtype.itemsize), 1 << patches.bit_length()
    )
