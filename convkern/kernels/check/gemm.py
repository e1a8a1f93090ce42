"""The check of an implicit GEMM against float64 (see `templates/check/check_gemm.cu`)."""

from collections.abc import Iterator
from dataclasses import replace

from convkern.arch.features import WARP
from convkern.arch.target import Target
from convkern.ir.contraction import ONES
from convkern.ir.dim import ceil_div
from convkern.ir.problem import Check, GemmProblem
from convkern.ir.program import Launch
from convkern.kernels.addressing import element_walks, needs_64_bits
from convkern.kernels.check.tolerance import Tolerance, rounding_of
from convkern.kernels.epilogue.output import Output, with_columns_contiguous

THREADS = 256
MOST_TERMS = 1 << 26
"""The most products in all of one problem's checks, which keeps them to about a millisecond."""
FEWEST_SAMPLES = 1024


def gemm_checks(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Check]:
    # A wgrad is one GEMM even if it is cropped, and that has its zeros too.
    first_verdict, parts = 0, (problem,) if problem.implicit_gemm.is_wgrad else problem.parts
    for part in parts:
        c = with_columns_contiguous(part.contraction)
        k, elements = int(c.k), int(c.count(c.batch) * c.m * c.n)
        samples = min(elements, max(MOST_TERMS // len(parts) // max(k, WARP), FEWEST_SAMPLES))
        if len(parts) > 1 and not k:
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
                tolerance=Tolerance.of(problem.dtype, precision, k),
                first_verdict=first_verdict,
            ),
            arrays | {"verdict": "verdict"},
            blocks,
            THREADS,
            scalars=output.scalars,
            wide=needs_64_bits(c),
        )
        yield Check(launch, samples)
        first_verdict += blocks * THREADS
