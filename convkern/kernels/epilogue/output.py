"""The arrays of an epilogue, as a kernel addresses them (see `templates/epilogue/output.cuh`)."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from convkern.ir.contraction import Axes, Bound, Contraction, Linear, Operand, merge_axes
from convkern.ir.dtype import DType
from convkern.ir.epilogue import TOTALS
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import Place, Walk, innermost, vector_length
from convkern.kernels.epilogue.function import Function, stored_role
from convkern.kernels.epilogue.subtile import Subtile
from convkern.kernels.epilogue.totals import Totals

LONGEST_VECTOR = 8
MOST_STAGED, SHORTEST_COPY = 4, 4
"""The operands that a subtile has room for, and the bytes that cp.async copies at least."""


def output_is_m_major(c: Contraction) -> bool:
    """Whether the output's nearest neighbours lie along M, rather than N."""

    def stride(axis: str | None) -> float:
        return abs(int(c.out.offset[axis])) if axis else float("inf")

    m_axes, n_axes = (merge_axes(axes, dict(c.sizes), c.out.forms) for axes in (c.m_axes, c.n_axes))
    return stride(innermost(m_axes)) < stride(innermost(n_axes))


def with_columns_contiguous(c: Contraction) -> Contraction:
    """The contraction or its transpose, whichever has an N-major output."""
    return c.transposed() if output_is_m_major(c) else c


class Array(NamedTuple):
    """A result or an operand."""

    role: str
    name: str
    dtype: DType
    part: int
    """Which part of a place is its offset."""
    vector: int
    pairs_down: bool
    along_rows: bool
    along_columns: bool
    """Whether it varies that way."""
    bounds: tuple[tuple[int, Bound], ...]
    """Those of the output that it has an axis of, each after the part that is its coordinate."""


class Output:
    """The output by batch, row (M) and column (N), with all that the epilogue needs there."""

    def __init__(self, c: Contraction, run: tuple[str, int] | None = None) -> None:
        """A kernel whose vectors do not go along N gives their innermost axis, and its length."""
        self.dtype, self.accumulator, self._run = c.out.dtype, c.accumulator, run
        self.function = Function(c.epilogue, c.accumulator)
        self.totals = Totals.of(c.epilogue, c.accumulator)
        self.scalars = self.function.scalars
        self.rows, self.columns = c.m, c.n
        self.bounds, self.first_bound = c.out.bounds, len(c.outputs)
        self.forms = [each.offset for each in c.outputs] + [b.coordinate for b in self.bounds]
        # Axes that the inputs keep apart may run on in the output, which allows longer vectors.
        sizes = dict(c.sizes)
        m_axes, n_axes = (merge_axes(axes, sizes, self.forms) for axes in (c.m_axes, c.n_axes))
        sizes = {axis: sizes[axis] for axis in c.batch + m_axes + n_axes}
        self._merged = replace(c, sizes=sizes, m_axes=m_axes, n_axes=n_axes)
        self._given = c

    @cached_property
    def stored(self) -> list[Array]:
        epilogue = self._given.epilogue
        count = len(epilogue.stored) if epilogue.function else 1
        return [self._array(stored_role(part), part) for part in range(count)]

    @cached_property
    def operands(self) -> list[Array]:
        first, function = max(len(self.stored), 1), self.function
        return [*map(self._array, function.operands, (first + i for i in function.read))]

    @property
    def arrays(self) -> dict[str, str]:
        """The array behind each of the kernel's addresses."""
        totals = {"totals": TOTALS} if self.totals else {}
        return {each.role: each.name for each in self.stored + self.operands} | totals

    @cached_property
    def subtile(self) -> Subtile:
        """It stages the full-size operands that lie as the output does."""
        full = (each for each in self.operands if each.along_rows and each.along_columns)
        staged = [each for each in full if each.vector * each.dtype.itemsize >= SHORTEST_COPY]
        sizes = ({a.role: a.dtype.itemsize for a in s} for s in (self.stored, staged[:MOST_STAGED]))
        return Subtile.of(*sizes)

    @property
    def has_channels_on_rows(self) -> bool:
        """For an epilogue with no reductions, whether no operand varies along the columns alone."""
        c = self._merged
        if self.totals:
            return self._varies(c.further[-1].offset, c.m_axes)
        return all(each.along_rows or not each.along_columns for each in self.operands)

    @property
    def channels_have_the_same_pixels(self) -> bool:
        c = self._merged
        channels = c.m_axes if self.has_channels_on_rows else c.n_axes
        return not any(self._varies(bound.coordinate, channels) for bound in self.bounds)

    @property
    def longest_vector(self) -> int:
        return self._vector(self._merged.out, self._merged.n_axes)

    @property
    def vector(self) -> int:
        """The elements of one store, for a thread with 16 bytes of neighbouring accumulators."""
        return min(self.longest_vector, VECTOR_BYTES // self.accumulator.itemsize)

    @property
    def is_interleaved(self) -> bool:
        """Whether the next row goes on where a few columns leave off, as in a strided dgrad."""
        rows, columns = self.row.legs, self.column.legs
        return bool(rows and len(columns) > 1 and rows[0].move[0] == columns[0].size <= 16)

    @property
    def batch(self) -> Walk:
        return Walk.over_batch(self.forms, self._merged)

    @property
    def row(self) -> Walk:
        return Walk.over(self.forms, self._merged.sizes, self._merged.m_axes)

    @property
    def column(self) -> Walk:
        return Walk.over(self.forms, self._merged.sizes, self._merged.n_axes)

    @property
    def next_column(self) -> Place:
        """The move from one column of a vector to the next."""
        return self.column.legs[0].move if self.vector > 1 else self.column.start

    def _array(self, role: str, part: int) -> Array:
        c = self._merged
        operand = c.outputs[part]
        bounds = [
            (self.first_bound + i, bound)
            for i, bound in enumerate(self.bounds)
            if any(step and operand.offset[axis] for axis, step in bound.coordinate.steps.items())
        ]
        vector = self._vector(operand, c.n_axes)
        if self._run:  # The kernel has seen to it that the first array takes its whole vectors.
            axis, length = self._run
            sizes = {each: self._given.sizes[each] for each in self._long(self._given)}
            vector = vector_length(operand, sizes, axis if axis in sizes else None, length)
            vector = vector if part else VECTOR_BYTES
        down, across = (self._varies(operand.offset, axes) for axes in (c.m_axes, c.n_axes))
        pairs_down = self._vector(operand, c.m_axes) > 1
        return Array(
            role, operand.name, operand.dtype, part, vector, pairs_down, down, across, (*bounds,)
        )

    def _vector(self, operand: Operand, axes: Axes) -> int:
        operand = replace(operand, bounds=self.bounds)
        return vector_length(operand, self._merged.sizes, innermost(axes), LONGEST_VECTOR)

    def _varies(self, form: Linear, axes: Axes) -> bool:
        return any(form[axis] and self._merged.sizes[axis] > 1 for axis in axes)

    @staticmethod
    def _long(c: Contraction) -> Iterable[str]:
        return (axis for axis in c.batch + c.m_axes + c.n_axes if c.sizes[axis] > 1)
