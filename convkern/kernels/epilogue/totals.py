"""An epilogue's reductions (see `templates/epilogue/totals.cuh`), and the launches round them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from convkern.ir.dim import Dim, ceil_div, dynamic
from convkern.ir.dtype import DType
from convkern.ir.epilogue import TOTALS, Epilogue
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.epilogue.function import Function, term_name

THREADS, LANES = 256, 4
NARROW_BINS, WIDE_BINS = 40, 256
"""Enough for the exponents of float32, and for those of float64."""
PIXELS_PER_REPLICA, MOST_REPLICAS = 1 << 16, 4
MOST_ADDENDS = 1 << 20
"""Of a bin, for none of its additions to round."""


class Term(NamedTuple):
    """A value that is summed over each channel."""

    name: str
    dtype: DType
    sum: int
    """The index of its sum among the totals. That of its squares follows, if it has a variance."""
    has_variance: bool


@dataclass(frozen=True)
class Totals:
    terms: tuple[Term, ...]
    channels: Dim
    replicas: Dim
    pixels: int
    """The elements of each channel."""

    @staticmethod
    def of(epilogue: Epilogue, accumulator: DType) -> "Totals | None":
        if not epilogue.channels:
            return None
        expression, terms = Function(epilogue, accumulator).expression, list[Term]()
        reduced = [
            (each.step, each.reduction.kind) for each in expression.results if each.reduction
        ]
        for step in dict(reduced):
            first = sum(1 + term.has_variance for term in terms)
            dtype = expression.steps[step].dtype
            terms.append(Term(term_name(step), dtype, first, (step, "var") in reduced))
        channels = next(each for each in epilogue.results if each not in epilogue.stored).size
        pixels = epilogue.channels.size // max(channels, 1)
        wanted = max(min(pixels // PIXELS_PER_REPLICA, MOST_REPLICAS), pixels // MOST_ADDENDS, 1)
        return Totals((*terms,), channels, 1 << (wanted - 1).bit_length(), pixels)

    @property
    def sums(self) -> int:
        return sum(1 + term.has_variance for term in self.terms)

    @property
    def bins(self) -> int:
        return WIDE_BINS if any(term.dtype is DType.FLOAT64 for term in self.terms) else NARROW_BINS

    @property
    def nbytes(self) -> int:
        return int(self.replicas * self.sums * self.bins * self.channels) * DType.FLOAT64.itemsize

    @property
    def atomics(self) -> int:
        """How many it takes to commit one tally."""
        pieces = (3 if term.dtype is DType.FLOAT64 else 1 for term in self.terms)
        return sum(n * (1 + 2 * t.has_variance) for n, t in zip(pieces, self.terms, strict=True))


def with_reductions(program: Program, problem: GemmProblem) -> Program:
    """A problem's program, between the launches that clear its totals and that finish them."""
    if not (totals := Totals.of(problem.epilogue, problem.accumulator)):
        return program
    vectors = totals.nbytes // VECTOR_BYTES
    clear = Launch(
        "epilogue/clear_totals.cu",
        dict(vectors=dynamic(vectors)),
        {"totals": TOTALS},
        ceil_div(vectors, THREADS),
        THREADS,
        wide=True,
        pdl=True,
    )
    finish = _finish(totals, problem)
    return Program((clear,), {TOTALS: totals.nbytes}) + program + Program((finish,))


def _finish(totals: Totals, problem: GemmProblem) -> Launch:
    """One kernel serves all layers with these reductions."""
    epilogue, terms = problem.epilogue, {term.name: term for term in totals.terms}
    pairs = zip(epilogue.results, epilogue.expression(problem.accumulator).results, strict=True)
    results = {
        f"result{i}": (tensor, result.reduction, terms[term_name(result.step)])
        for i, (tensor, result) in enumerate(pairs)
        if result.reduction
    }
    lanes, workers = (LANES, THREADS // LANES) if totals.bins == NARROW_BINS else (THREADS, 1)
    reaches = (abs(end) for tensor, *_ in results.values() for end in tensor.byte_range)
    any_size = replace(totals, channels=dynamic(totals.channels), replicas=dynamic(totals.replicas))
    return Launch(
        "epilogue/finish_totals.cu",
        dict(totals=any_size, count=dynamic(totals.pixels), results=results)
        | dict(lanes=lanes, workers=workers),
        {"totals": TOTALS} | {role: tensor.name for role, (tensor, *_) in results.items()},
        ceil_div(totals.channels, lanes),
        THREADS,
        THREADS * DType.FLOAT64.itemsize,
        wide=max(totals.pixels, totals.nbytes, *reaches) >= 2**31,
        pdl=True,
    )
