"""A thread for each result of a filter (see `templates/stencil/plain_filter.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div, dynamic
from convkern.ir.dtype import DType
from convkern.ir.filter import EPSILON, FilterProblem
from convkern.ir.program import Launch, Program, Work
from convkern.kernels import cost
from convkern.kernels.direct.segments import walks
from convkern.kernels.stencil.axes import axes_of, contraction, fill_scalars
from convkern.kernels.stencil.mainloop import is_wide

THREADS = 256
MOST_TAPS, MOST_TERMS = 128, 1 << 18
"""A filter with no more takes about as long as its launch, so is not worth a kernel of its own."""
TERM = 16
"""The instructions for one term."""


@dataclass(frozen=True, repr=False)
class Plain(Algorithm):
    threads: int = THREADS

    name = "plain"

    def build(self, problem: FilterProblem, target: Target) -> Program:
        arithmetic, fill = problem.arithmetic, fill_scalars(problem)
        if arithmetic.real.is_float:
            arithmetic = replace(arithmetic, real=DType.FLOAT64)
        axes = {(f"axis {i}", f"tap {i}"): axis for i, axis in enumerate(axes_of(problem))}
        c = contraction(problem, arithmetic.real, axes, m_axes=())
        c = replace(c, batch=(), m_axes=c.batch)
        constants = dict(
            c=c,
            arithmetic=arithmetic,
            boundary=dynamic(problem.boundary),
            fill=fill,
            epsilon=EPSILON,
            images=walks(c.a.forms, c, result=c.m_axes, tap=c.k_axes),
            filters=walks(c.b.forms, c, tap=c.k_axes),
            results=walks(c.out.forms, c, result=c.m_axes),
        )
        blocks = ceil_div(problem.out.size, self.threads)
        launch = Launch(
            "stencil/plain_filter.cu",
            constants,
            {"a": c.a.name, "b": c.b.name, "out": c.out.name},
            blocks,
            self.threads,
            scalars=fill,
            wide=is_wide(c),
            pdl=True,
            work=Work.of_blocks(c.accumulator.fma_pipe, blocks, self.threads * c.k, target),
            summation=("plain", arithmetic.order),
        )
        return Program((launch,))

    def estimate(self, problem: FilterProblem, target: Target) -> float:
        return cost.as_the_caller_sees(TERM * cost.fma_bound(problem, target) + cost.LAUNCH, 1)


def serves(problem: FilterProblem) -> bool:
    taps = problem.w.size
    is_small = taps <= MOST_TAPS and taps * problem.out.size <= MOST_TERMS
    return is_small or problem.is_empty or problem.arithmetic.order == "line"


def candidates(
    problem: FilterProblem, target: Target, precision: str | None
) -> Iterator[Algorithm]:
    if serves(problem):
        yield Plain()


FAMILY = KernelFamily(candidates, cost.fma_bound)
