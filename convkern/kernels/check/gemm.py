"""The check of an implicit GEMM against float64 (see `templates/check/check_gemm.cu`)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from convkern.arch.features import WARP
from convkern.arch.target import Target
from convkern.ir.contraction import ONES, Contraction, Operand
from convkern.ir.dim import ceil_div
from convkern.ir.problem import Check, GemmProblem
from convkern.ir.program import Launch
from convkern.kernels.addressing import element_walks, needs_64_bits
from convkern.kernels.check.tolerance import Tolerance, rounding_of
from convkern.kernels.complex import four_m
from convkern.kernels.epilogue.output import Output, with_columns_contiguous

THREADS = 256
MOST_TERMS = 1 << 26
"""The most products in all of one problem's checks, which keeps them to about a millisecond."""
FEWEST_SAMPLES = 1024


@dataclass(frozen=True)
class _Sums:
    """A real GEMM whose results are checked."""

    c: Contraction
    odd_sign: int = 1
    """The sign of every other term."""
    offsets: Mapping[str, int] = field(default_factory=dict)
    """The bytes from each array's address to the part that it reads first."""


def gemm_checks(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Check]:
    first_verdict, parts = 0, [*_sums(problem)]
    for part in parts:
        c = with_columns_contiguous(part.c)
        k, elements = int(c.k), int(c.count(c.batch) * c.m * c.n)
        samples = min(elements, max(MOST_TERMS // len(parts) // max(k, WARP), FEWEST_SAMPLES))
        if len(problem.parts) > 1 and not k:
            samples = 0  # Later parts overwrite one with K = 0, so it need only hold no NaN.
        lanes = WARP if k >= 8 * WARP else 1
        output, operands = Output(c), {"a": c.a, "b": c.b}
        for each in output.stored + output.operands:
            operands[each.role] = replace(c.outputs[each.part], bounds=c.out.bounds)
        arrays = {role: each.name for role, each in operands.items() if each.name != ONES}
        operands["result"] = c.out
        blocks = min(ceil_div(max(elements, samples * lanes), THREADS), 4 * target.multiprocessors)
        launch = Launch(
            "check/check_gemm.cu",
            dict(
                c=c,
                function=output.function,
                stored=output.stored,
                roundings={each.role: rounding_of(each.dtype) for each in output.stored},
                operands=operands,
                walks={role: element_walks(operand, c) for role, operand in operands.items()},
                samples=samples,
                lanes=lanes,
                odd_sign=part.odd_sign,
                tolerance=Tolerance.of(problem.dtype.real, precision, k),
                first_verdict=first_verdict,
            ),
            arrays | {"verdict": "verdict"},
            blocks,
            THREADS,
            scalars=output.scalars,
            wide=needs_64_bits(c),
            offsets=part.offsets,
        )
        yield Check(launch, samples)
        first_verdict += blocks * THREADS


def _sums(problem: GemmProblem) -> Iterator[_Sums]:
    """A part of a complex result is a real sum whose K has a further axis, for its two terms."""
    if not problem.implicit_gemm.out.dtype.is_complex:
        yield from map(_Sums, _gemms(problem))
        return
    steps = four_m.steps(problem)
    for (term, real, offsets), (other, _, _) in (steps[:2], steps[2:]):
        for c in _gemms(real):
            a = _with_terms(c.a, other.first - term.first)
            b = _with_terms(c.b, other.second - term.second)
            both = replace(c, sizes={**c.sizes, "term": 2}, k_axes=(*c.k_axes, "term"), a=a, b=b)
            yield _Sums(both, other.sign, offsets)


def _gemms(problem: GemmProblem) -> list[Contraction]:
    """A wgrad is one GEMM even if it is cropped, and that has its zeros too."""
    parts = (problem,) if problem.implicit_gemm.is_wgrad else problem.parts
    return [part.contraction for part in parts]


def _with_terms(operand: Operand, step: int) -> Operand:
    offset = replace(operand.offset, steps={**operand.offset.steps, "term": step})
    return replace(operand, offset=offset)
