"""How a pre-pass reads an operand, and lays out its copy (see `templates/prepass/source.cuh`)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

from convkern.ir.contraction import Axes, Bound, Contraction, Linear, Operand, merge_axes
from convkern.ir.dim import Dim, round_up
from convkern.kernels.addressing import Walk, distance, innermost, may_overflow, vector_length


def window_axes(operand: Operand) -> Axes:
    """What a source calls the axes that an operand's windows move along."""
    return tuple(f"window axis {i}" for i in range(len(operand.bounds)))


@dataclass(frozen=True)
class Source:
    """An operand as lines of columns. In the copy, each line is contiguous and ends in zeros."""

    operand: Operand
    sizes: Mapping[str, Dim]
    line_axes: Axes
    column_axes: Axes
    group: int
    """The columns that a thread takes at a time."""
    multiple: int
    """The columns of a line of the copy are a multiple of this."""
    most_lines: int = 1
    """The most lines that a thread may take at a time."""

    @staticmethod
    def of(c: Contraction, role: str, columns: Axes, group: int, multiple: int) -> "Source":
        """An operand with each element once, however many windows hold that element.

        A matrix that is broadcast along the batch is also there once.
        """
        operand, axes = c.side(role)
        windows = dict(zip(window_axes(operand), operand.bounds, strict=True))
        sliding = {axis for bound in operand.bounds for axis in bound.coordinate.steps}
        batch = tuple(axis for axis in c.batch if operand.offset[axis] or axis in columns)
        plain = [axis for axis in batch + axes + c.k_axes if axis not in sliding]
        steps = {axis: operand.offset[axis] for axis in plain}
        steps |= {axis: bound.stride for axis, bound in windows.items()}
        sizes = {axis: windows[axis].limit if axis in windows else c.sizes[axis] for axis in steps}
        start = operand.offset.start - sum(b.coordinate.start * b.stride for b in operand.bounds)
        stored = replace(operand, offset=Linear(steps, start), bounds=())
        lines = tuple(axis for axis in steps if axis not in columns)
        return Source(stored, sizes, lines, columns, group, multiple)

    @property
    def lines(self) -> Dim:
        return prod(self.sizes[axis] for axis in self.line_axes)

    @property
    def columns(self) -> Dim:
        return prod(self.sizes[axis] for axis in self.column_axes)

    @property
    def pitch(self) -> Dim:
        return round_up(self.columns, self.multiple)

    @property
    def groups(self) -> Dim:
        return self.pitch // self.group

    @property
    def line_vector(self) -> int:
        return vector_length(self.operand, self.sizes, innermost(self.line_axes), self.most_lines)

    @property
    def column_vector(self) -> int:
        if self.line_vector > 1:
            return 1
        return vector_length(self.operand, self.sizes, innermost(self.column_axes), self.group)

    @property
    def transposes(self) -> bool:
        """Whether neighbouring lines are nearer to each other than neighbouring columns."""
        lines, columns = innermost(self.line_axes), innermost(self.column_axes)
        return distance(self.operand, lines) < distance(self.operand, columns)

    @property
    def line(self) -> Walk:
        walk = Walk.over(self.operand.forms, self.sizes, self.line_axes)
        return replace(walk, start=tuple(form.start for form in self.operand.forms))

    @property
    def column(self) -> Walk:
        return Walk.over([self.operand.offset], self.sizes, self.column_axes)

    @property
    def wide(self) -> bool:
        return may_overflow([self.operand.offset], self.sizes, [self.lines * self.pitch])

    def merged(self) -> "Source":
        """The same lines and columns over the fewest axes, which allows the longest vectors."""
        sizes = dict(self.sizes)
        lines = merge_axes(self.line_axes, sizes, self.operand.forms)
        columns = merge_axes(self.column_axes, sizes, [self.operand.offset])
        sizes = {axis: sizes[axis] for axis in lines + columns}
        return replace(self, sizes=sizes, line_axes=lines, column_axes=columns)

    def padded(self, axis: str, first: Dim, size: Dim) -> "Source":
        """With `size` lines along an axis, from the index `first` on. New ones are zeros."""
        offset, inside = self.operand.offset, Bound(Linear({axis: 1}, first), self.sizes[axis])
        moved = replace(offset, start=offset.start + first * offset[axis])
        operand = replace(self.operand, offset=moved, bounds=(inside,))
        return replace(self, operand=operand, sizes={**self.sizes, axis: size})

    def copy_of(self, original: Operand, name: str) -> Operand:
        """Where `original` finds its elements in the copy."""
        strides: dict[str, Dim] = {}
        stride: Dim = 1
        for axes in (self.column_axes, self.line_axes):
            for axis in reversed(axes):
                strides[axis] = stride
                stride *= self.sizes[axis]
            stride = self.pitch
        windows = zip(window_axes(original), original.bounds, strict=True)
        bounds = tuple(replace(bound, stride=strides.pop(axis)) for axis, bound in windows)
        for bound in bounds:
            strides |= {axis: n * bound.stride for axis, n in bound.coordinate.steps.items()}
        start = sum(bound.coordinate.start * bound.stride for bound in bounds)
        return Operand(name, original.dtype, Linear(strides, start), bounds)
