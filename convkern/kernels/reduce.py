"""Reductions along an operand's lines, such as the bias gradient (see `templates/reduce/`)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from convkern.arch.features import LINE_BYTES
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
BLOCKS_PER_SM = 8
GROUP = 8
FEWEST_GROUPS = 4
"""The fewest groups that a further split must leave each thread, to be worth its while."""


@dataclass(frozen=True, repr=False)
class Reduce(Algorithm):
    split: bool
    """Whether several blocks may share a channel, which takes workspace and a second pass."""

    name = "reduce"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        c = problem.implicit_gemm
        source = Source.of(c, "a", c.k_axes, GROUP, GROUP)
        to = Destination.of(c.out, c.sizes, source.line_axes, c.epilogue.rounding)
        return _reduce(source, to, c.accumulator, target if self.split else None)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        launches = self.build(problem, target).launches
        busy = min(int(launches[0].blocks) / target.multiprocessors / 4, 1) if launches else 1
        seconds = cost.extra_pass(problem.inputs[0].nbytes / busy, target)
        return cost.as_the_caller_sees(seconds, len(launches))


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Reduce]:
    yield from (Reduce(split=False), Reduce(split=True))


class Destination(NamedTuple):
    """Where the result of each line goes."""

    name: str
    dtype: DType
    places: Walk
    rounding: DType | None = None

    @staticmethod
    def of(
        out: Operand, sizes: Mapping[str, Dim], lines: Axes, rounding: DType | None = None
    ) -> "Destination":
        places = replace(Walk.over([out.offset], sizes, lines), start=(out.offset.start,))
        return Destination(out.name, out.dtype, places, rounding)


def _reduce(source: Source, to: Destination, accumulator: DType, fill: Target | None) -> Program:
    """Reduces each line to one result. Lines are split among blocks until they `fill` a GPU."""
    whole = _launch(source, to, 1)
    if not (fill and whole.blocks):
        return Program((whole,) if whole.blocks else ())
    workers = THREADS // _lanes(_in_patches(source))
    wanted = fill.multiprocessors * BLOCKS_PER_SM // whole.blocks
    most = source.groups // (workers * FEWEST_GROUPS)
    if is_one(splits := dynamic_like(max(min(wanted, most), 1), source.groups)):
        return Program((whole,))

    lines = Walk.over([Linear({"line": 1})], {"line": source.lines}, ("line",))
    partials = Destination(f"partials of {to.name}", accumulator, lines)
    first = Program((_launch(source, partials, splits),))
    return first + of_partials(partials.name, accumulator, splits, source.lines, to)


def of_partials(
    name: str, dtype: DType, splits: Dim, lines: Dim, to: Destination, are_few: bool = False
) -> Program:
    """Reduces the buffer `name`, which holds partial results as [split][line].

    If the splits `are_few`, one thread takes all those of a line.
    """
    stored = Operand(name, dtype, Linear({"line": 1, "split": lines}))
    source = Source(stored, {"line": lines, "split": dynamic(splits)}, ("line",), ("split",), 1, 1)
    return Program((_launch(source, to, 1, are_few),), {name: splits * lines * dtype.itemsize})


def _launch(source: Source, to: Destination, splits: Dim, has_one_worker: bool = False) -> Launch:
    name, dtype, places, rounding = to
    source = _in_patches(source)
    lanes = _lanes(source)
    few = is_static(source.groups) and source.groups < THREADS // lanes
    workers = 1 << max(int(source.groups) - 1, 0).bit_length() if few else THREADS // lanes
    workers = 1 if has_one_worker else workers
    reach = sum(abs(int(leg.size * leg.move[0])) for leg in places.legs)
    return Launch(
        "reduce/reduce.cu",
        dict(source=source, target=places, result=dtype, rounding=rounding)
        | dict(lanes=lanes, workers=workers, splits=splits),
        {"source": source.operand.name, "target": name},
        blocks=ceil_div(source.lines // source.line_vector * workers, THREADS) * splits,
        threads=THREADS,
        shared_bytes=THREADS * DType.FLOAT64.itemsize,
        wide=source.wide or may_overflow([], {}, [reach, source.columns]),
        pdl=True,
        # Workers that get no group add zeros, and partials are added in only one order.
        summation=None if source.group == 1 else ("reduce", lanes, splits),
    )


def _in_patches(source: Source) -> Source:
    return replace(source.merged(), most_lines=4)


def _lanes(source: Source) -> int:
    """How many threads take neighbouring lines: a cache line's worth, if those are contiguous."""
    if not source.transposes:
        return 1
    patches = source.lines // source.line_vector
    patch_bytes = source.line_vector * source.operand.dtype.itemsize
    return min(LINE_BYTES // patch_bytes, 1 << int(patches).bit_length())


FAMILY = KernelFamily(candidates, cost.memory_bound)
