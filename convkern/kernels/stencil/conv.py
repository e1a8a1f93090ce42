"""Fprop and dgrad with a few large filters a group (see `templates/stencil/stencil_conv.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from convkern.arch.features import WARP
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.filter import Arithmetic, Boundary
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels import cost
from convkern.kernels.direct.segments import has_few_filters
from convkern.kernels.epilogue import cost as epilogue_cost
from convkern.kernels.epilogue.output import Output
from convkern.kernels.stencil import cost as stencil_cost
from convkern.kernels.stencil.mainloop import Mainloop
from convkern.kernels.stencil.shapes import Stencil, ranked

FEWEST_TAPS = 64
"""With fewer, memory is the limit, and `direct` has no need of a stage."""
MOST_CANDIDATES = 4


@dataclass(frozen=True, repr=False)
class StencilConv(Stencil):
    def build(self, problem: GemmProblem, target: Target) -> Program:
        kernel = self._kernel(problem, target)
        output = Output(problem.implicit_gemm, ("q", kernel.stored))
        constants = dict(output=output, boundary=Boundary.CONSTANT.value, fill=())
        template = "stencil/stencil_conv.cu"
        launch = kernel.launch(template, output.forms, constants, output.arrays, output.scalars)
        return Program((launch,))

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        seconds = stencil_cost.seconds(self._kernel(problem, target), problem.moved_bytes)
        atomics = epilogue_cost.atomics(problem.implicit_gemm, WARP * prod(self.patch))
        return cost.as_the_caller_sees(max(seconds, atomics) + cost.LAUNCH, 1)

    def _kernel(self, problem: GemmProblem, target: Target) -> Mainloop:
        return Mainloop(_form(problem), Arithmetic(problem.accumulator), self.shape, target)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Algorithm]:
    if _serves(problem):
        arithmetic = Arithmetic(problem.accumulator)
        shapes = ranked(_form(problem), arithmetic, target, problem.moved_bytes)
        yield from (StencilConv(*shape) for shape in shapes[:MOST_CANDIDATES])


def _serves(problem: GemmProblem) -> bool:
    c = problem.implicit_gemm
    if len(problem.parts) > 1 or not problem.dtype.is_float or not has_few_filters(c):
        return False
    (*_, down, across), taps = c.a.bounds, c.count(c.k_axes[:-1])
    steps = down.coordinate["p"], down.coordinate["r"], across.coordinate["q"]
    return taps >= FEWEST_TAPS and {*steps, across.coordinate["s"]} == {1}


@cost.remembered
def _form(problem: GemmProblem) -> Contraction:
    """The implicit GEMM with all planes in the batch, in memory order, and the channels outer."""
    c = problem.implicit_gemm
    planes = c.batch + c.m_axes[:-2] + c.n_axes
    batch = sorted(planes, key=lambda axis: -abs(int(c.out.offset[axis])))
    *taps, channel = c.k_axes
    return replace(c, batch=(*batch,), m_axes=("p", "q"), n_axes=(), k_axes=(channel, *taps))


FAMILY = KernelFamily(candidates, cost.fma_bound)
