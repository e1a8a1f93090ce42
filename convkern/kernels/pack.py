"""The pre-pass that copies an operand into the order that a core reads fastest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

from convkern.kernels.addressing import Walk, innermost, may_overflow, vector_length
from convkern.kernels.program import Launch, Program
from convkern.kernels.stepping import distance
from convkern.problems.contraction import Axes, Linear, Operand, merge_axes
from convkern.problems.sizes import ceil_div, round_up
from convkern.problems.tensor import VECTOR_BYTES

THREADS = 256


@dataclass(frozen=True)
class Source:
    """An operand as lines of columns (see `templates/gemm/source.cuh`)."""

    operand: Operand
    sizes: Mapping[str, int]
    line_axes: Axes
    column_axes: Axes
    group: int
    """The columns that a thread takes at a time."""
    multiple: int
    """The columns of a line of the copy are a multiple of this."""

    @property
    def lines(self) -> int:
        return prod(self.sizes[axis] for axis in self.line_axes)

    @property
    def columns(self) -> int:
        return prod(self.sizes[axis] for axis in self.column_axes)

    @property
    def pitch(self) -> int:
        return round_up(self.columns, self.multiple)

    @property
    def groups(self) -> int:
        return self.pitch // self.group

    @property
    def line_vector(self) -> int:
        return vector_length(self.operand, self.sizes, innermost(self.line_axes), self.group)

    @property
    def column_vector(self) -> int:
        if self.line_vector > 1:
            return 1
        return vector_length(self.operand, self.sizes, innermost(self.column_axes), self.group)

    @property
    def line_lanes(self) -> int:
        """How many neighbouring threads take neighbouring lines."""
        axes = innermost(self.line_axes), innermost(self.column_axes)
        if distance(self.operand, axes[0]) >= distance(self.operand, axes[1]):
            return 1
        return 16 if self.line_vector * self.operand.dtype.itemsize < 4 else 8

    @property
    def line(self) -> Walk:
        walk = Walk.over([self.operand.offset], self.sizes, self.line_axes)
        return replace(walk, start=(self.operand.offset.start,))

    @property
    def column(self) -> Walk:
        return Walk.over([self.operand.offset], self.sizes, self.column_axes)

    @property
    def patches(self) -> int:
        return round_up(self.lines // self.line_vector, self.line_lanes) * self.groups

    def merged(self) -> "Source":
        """The same lines and columns over the fewest axes, which allows the longest vectors."""
        sizes = dict(self.sizes)
        lines = merge_axes(self.line_axes, sizes, [self.operand.offset])
        columns = merge_axes(self.column_axes, sizes, [self.operand.offset])
        sizes = {axis: sizes[axis] for axis in lines + columns}
        return replace(self, sizes=sizes, line_axes=lines, column_axes=columns)

    def copy(self, name: str) -> Operand:
        """Where the elements are in the copy."""
        steps, stride = {}, 1
        for axes in (self.column_axes, self.line_axes):
            for axis in reversed(axes):
                steps[axis] = stride
                stride *= self.sizes[axis]
            stride = self.pitch
        return Operand(name, self.operand.dtype, Linear(steps))

    @property
    def wide(self) -> bool:
        return may_overflow([self.operand.offset], self.sizes, [2 * self.lines * self.pitch])


def pack(operand: Operand, columns: Axes, sizes: Mapping[str, int]) -> tuple[Program, Operand]:
    """A copy of an operand without bounds, contiguous along `columns` from an aligned start."""
    others = [axis for axis in sizes if operand.offset[axis] and axis not in columns]
    lines = tuple(sorted(others, key=lambda axis: -abs(operand.offset[axis])))
    group = VECTOR_BYTES // operand.dtype.itemsize
    source = Source(operand, sizes, lines, columns, group, group)
    name = f"packed {operand.name}"
    launch = Launch(
        "gemm/pack.cu",
        {"source": source.merged()},
        {"source": operand.name, "target": name},
        blocks=ceil_div(source.merged().patches, THREADS),
        threads=THREADS,
        wide=source.wide,
    )
    size = source.lines * source.pitch * operand.dtype.itemsize
    return Program((launch,) if launch.blocks else (), {name: size}), source.copy(name)
