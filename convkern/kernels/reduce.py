"""Sums along the lines of an operand (see `templates/reduce/reduce.cu`), and the bias gradient."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Axes, Linear, Operand
from convkern.ir.dim import Dim, ceil_div, dynamic, dynamic_like, is_one, is_static
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program
from convkern.kernels import cost
from convkern.kernels.addressing import Walk, may_overflow
from convkern.kernels.prepass.source import Source

THREADS = 256
BLOCKS_A_MULTIPROCESSOR = 8
GROUP = 8
FEWEST_GROUPS = 4
"""Of one thread, for a cut to be worth its while."""


@dataclass(frozen=True, repr=False)
class Reduce(Algorithm):
    split: bool
    """Whether several blocks may share a channel, which takes workspace and a second pass."""

    name = "reduce"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        c = problem.implicit_gemm
        source = Source.of(c, "a", c.k_axes, GROUP, GROUP)
        results = results_in(c.out, c.sizes, source.line_axes)._replace(
            rounding=c.epilogue.rounding
        )
        return reduce(source, results, c.accumulator, target if self.split else None)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        launches = self.build(problem, target).launches
        busy = min(int(launches[0].blocks) / target.multiprocessors / 4, 1) if launches else 1
        seconds = cost.extra_pass(problem.inputs[0].nbytes / busy, target)
        return cost.as_the_caller_sees(seconds, len(launches))


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Reduce]:
    yield from (Reduce(split=False), Reduce(split=True))


class Results(NamedTuple):
    """Where the result of each line goes."""

    name: str
    dtype: DType
    places: Walk
    rounding: DType | None = None
    tallies: str = ""
    """If named, the results are norms rather than sums, and this buffer gets a 0 for each."""


def results_in(out: Operand, sizes: Mapping[str, Dim], lines: Axes) -> Results:
    places = replace(Walk.over([out.offset], sizes, lines), start=(out.offset.start,))
    return Results(out.name, out.dtype, places)


def reduce(source: Source, results: Results, accumulator: DType, fill: Target | None) -> Program:
    """One result for each line. Lines are split until they `fill` a GPU."""
    whole = _launch(source, results, 1)
    if not (fill and whole.blocks):
        return Program((whole,) if whole.blocks else ())
    workers = THREADS // _lanes(_in_patches(source))
    wanted = fill.multiprocessors * BLOCKS_A_MULTIPROCESSOR // whole.blocks
    most = source.groups // (workers * FEWEST_GROUPS)
    if is_one(splits := dynamic_like(max(min(wanted, most), 1), source.groups)):
        return Program((whole,))

    lines = Walk.over([Linear({"line": 1})], {"line": source.lines}, ("line",))
    parts = Results(f"parts of {results.name}", accumulator, lines, tallies=results.tallies)
    first = Program((_launch(source, parts, splits),))
    return first + of_parts(parts.name, accumulator, splits, source.lines, results)


def of_parts(name: str, dtype: DType, parts: Dim, lines: Dim, results: Results) -> Program:
    """Combines the buffer `name`, which holds a sum for each line in each of its parts."""
    stored = Operand(name, dtype, Linear({"line": 1, "part": lines}))
    source = Source(stored, {"line": lines, "part": dynamic(parts)}, ("line",), ("part",), 1, 1)
    return Program((_launch(source, results, 1),), {name: parts * lines * dtype.itemsize})


def _launch(source: Source, results: Results, splits: Dim) -> Launch:
    name, dtype, places, rounding, tallies = results
    source = _in_patches(source)
    lanes = _lanes(source)
    few = is_static(source.groups) and source.groups < THREADS // lanes
    workers = 1 << max(int(source.groups) - 1, 0).bit_length() if few else THREADS // lanes
    reach = sum(abs(int(leg.size * leg.move[0])) for leg in places.legs)
    return Launch(
        "reduce/reduce.cu",
        dict(source=source, target=places, result=dtype, rounding=rounding, norms=bool(tallies))
        | dict(lanes=lanes, workers=workers, splits=splits),
        {"source": source.operand.name, "target": name} | ({"tallies": tallies} if tallies else {}),
        blocks=ceil_div(source.lines // source.line_vector * workers, THREADS) * splits,
        threads=THREADS,
        shared_bytes=THREADS * DType.FLOAT64.itemsize,
        wide=source.wide or may_overflow([], {}, [reach, source.columns]),
        pdl=True,
        # Workers that get no group add zeros, and a sum of parts has only one way to go.
        summation=None if source.group == 1 else ("reduce", lanes, splits),
    )


def _in_patches(source: Source) -> Source:
    return replace(source.merged(), most_lines=4)


def _lanes(source: Source) -> int:
    """Enough neighbouring lines for whole cache lines, if it is they that are contiguous."""
    if not source.transposes:
        return 1
    patches = source.lines // source.line_vector
    return min(
        128 // (source.line_vector * source.operand.dtype.itemsize), 1 << int(patches).bit_length()
    )


FAMILY = KernelFamily(candidates, cost.memory_bound)
