"""A convolution as GEMMs of slabs (see `templates/winograd/slabs.cuh`)."""

from dataclasses import dataclass, replace
from functools import cached_property

from convkern.ir.contraction import Bound, Contraction, Linear, Operand
from convkern.ir.dim import Dim
from convkern.kernels.gather.arrangement import Arrangement

TAPS, IMAGE_SLABS, FILTER_SLABS = 3, 4, 5


def has_three_rows_of_taps(c: Contraction) -> bool:
    """Whether it is one dense convolution whose windows move down a row at a time."""
    if c.is_wgrad or len(c.window) < 3 or c.count(c.batch) > 1:
        return False
    row, tap, steps = c.pixels[-2], c.window[-3], c.a.bounds[-2].coordinate
    is_plain = not c.out.bounds and all(c.sizes[axis] == 1 for axis in c.phases)
    has_rows = c.sizes[tap] == TAPS and c.b.offset[tap] != 0  # Or the slabs would share records.
    return is_plain and has_rows and int(steps[row]) == int(steps[tap]) == 1


@dataclass(frozen=True)
class Slabs(Arrangement):
    """The rows of the images and of the taps have left M and K, for the batch."""

    @property
    def rows(self) -> Dim:
        """Those of the output."""
        return self._whole.sizes[self._row]

    @property
    def pairs(self) -> Dim:
        return self.rows // 2 + 1

    @property
    def input_rows(self) -> Bound:
        return self._whole.a.bounds[-2]

    @cached_property
    def results(self) -> Contraction:
        """The output, with its rows as the batch."""
        return replace(self._stated, batch=(self._row,))

    @cached_property
    def filters(self) -> Contraction:
        """With K in the order of B's memory."""
        c = self._stated
        return replace(c, k_axes=(*sorted(c.k_axes, key=lambda axis: -abs(int(c.b.offset[axis]))),))

    @property
    def _whole(self) -> Contraction:
        return self.problem.implicit_gemm

    @property
    def _row(self) -> str:
        return self._whole.pixels[-2]

    @cached_property
    def _stated(self) -> Contraction:
        c, row, tap = self._whole, self._row, self._whole.window[-3]
        batch = {"pair": self.pairs, "slab": IMAGE_SLABS, "filter slab": FILTER_SLABS, "direct": 2}

        def of_slabs(form: Linear) -> Linear:
            steps = {axis: step for axis, step in form.steps.items() if axis not in (row, tap)}
            return Linear(
                steps | {"pair": 2 * form[row], "slab": form[row]}, form.start - form[row]
            )

        *outer, down, across = c.a.bounds
        bounds = *outer, across, replace(down, coordinate=of_slabs(down.coordinate))
        a = replace(c.a, offset=of_slabs(c.a.offset), bounds=bounds)
        m_axes, k_axes = (
            (*(a for a in axes if a not in (row, tap)),) for axes in (c.m_axes, c.k_axes)
        )
        return replace(
            c,
            sizes={**c.sizes, **batch},
            batch=(*batch,),
            m_axes=m_axes,
            k_axes=k_axes,
            a=a,
            b=_renamed(c.b, tap, "filter slab"),
            phases=(),
        )


def _renamed(operand: Operand, axis: str, name: str) -> Operand:
    steps = {name if each == axis else each: step for each, step in operand.offset.steps.items()}
    return replace(operand, offset=replace(operand.offset, steps=steps))
