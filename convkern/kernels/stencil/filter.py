"""The filters of `signal` and `ndimage` as stencils (see `templates/stencil/stencil_filter.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.filter import FilterProblem
from convkern.ir.program import Program
from convkern.kernels import cost
from convkern.kernels.stencil import cost as stencil_cost
from convkern.kernels.stencil import plain
from convkern.kernels.stencil.axes import Axis, axes_of, contraction, fill_scalars
from convkern.kernels.stencil.mainloop import Mainloop
from convkern.kernels.stencil.shapes import Stencil, ranked

SHORT_AXIS = 16
"""An axis with fewer results, such as that of an image's colours, would leave most lanes idle."""


@dataclass(frozen=True, repr=False)
class StencilFilter(Stencil):
    def build(self, problem: FilterProblem, target: Target) -> Program:
        kernel, fill = self._kernel(problem, target), fill_scalars(problem)
        constants = dict(boundary=problem.boundary.value, fill=fill)
        template, arrays = "stencil/stencil_filter.cu", {"out": problem.out.name}
        return Program((kernel.launch(template, kernel.c.out.forms, constants, arrays, fill),))

    def estimate(self, problem: FilterProblem, target: Target) -> float:
        seconds = stencil_cost.seconds(self._kernel(problem, target), problem.moved_bytes)
        return cost.as_the_caller_sees(seconds + cost.LAUNCH, 1)

    def _kernel(self, problem: FilterProblem, target: Target) -> Mainloop:
        return Mainloop(_form(problem), problem.arithmetic, self.shape, target)


def candidates(
    problem: FilterProblem, target: Target, precision: str | None
) -> Iterator[Algorithm]:
    if not plain.serves(problem):
        shapes = ranked(_form(problem), problem.arithmetic, target, problem.moved_bytes)
        yield from (StencilFilter(*shape) for shape in shapes)


@cost.remembered
def _form(problem: FilterProblem) -> Contraction:
    """A tile's rows go along the finest axis, and its columns along one with taps, if any has."""
    rest = axes_of(problem)

    def take(prefers_taps: bool) -> Axis:
        """An ordered sum must have the last of the axes that slide innermost."""
        sliding = [i for i, axis in enumerate(rest) if axis.slides]
        barred = sliding[:-1] if problem.arithmetic.order else []
        ranks = {
            i: (-min(axis.results, SHORT_AXIS), prefers_taps and axis.taps == 1, abs(axis.x))
            for i, axis in enumerate(rest)
            if i not in barred
        }
        return rest.pop(min(ranks, key=ranks.__getitem__)) if rest else Axis()

    across, down = take(prefers_taps=False), take(prefers_taps=True)
    axes = {(f"plane {i}", f"tap {i}"): axis for i, axis in enumerate(rest)}
    axes |= {("p", "r"): down, ("q", "s"): across}
    return contraction(problem, problem.arithmetic.real, axes, ("p", "q"))


FAMILY = KernelFamily(candidates, cost.fma_bound)
