"""How a kernel turns flat indices into places (see `templates/common/place.cuh`)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from math import prod
from typing import Any

from convkern.arch.features import LINE_BYTES, WARP
from convkern.ir.contraction import Axes, Contraction, Linear, Operand
from convkern.ir.dim import Dim, Dynamic, divides, dynamic, is_static
from convkern.ir.tensor import VECTOR_BYTES

Place = tuple[Dim, ...]

TABLE_ENTRIES = 1024
"""The most entries of a table in constant memory, of which a kernel has 64 KiB."""
ARGUMENT_TABLE_ENTRIES = 32
"""The most entries of a table among a kernel's arguments, of which it has 4 KiB."""
OVERRUN = 1 << 27
"""Room for the threads and tiles that count on past the last element before they stop."""
FAR = 1 << 20
"""The stand-in for a dynamic stride, or for no stride, when layouts are weighed."""
LARGEST_LITERAL = 16
"""Many shapes have the same sizes and strides up to this, as they come from taps and vectors."""


@dataclass(frozen=True)
class Leg:
    axis: str
    size: Dim
    move: Place
    """What one more along the axis adds to the place."""


@dataclass(frozen=True)
class Walk:
    """A place as a function of a flat index: a table for the inner axes, divmod for the rest."""

    start: Place
    legs: tuple[Leg, ...]
    """The axes that are not in the table, innermost first."""
    table: tuple[Place, ...] = ()
    table_axes: Axes = ()
    unit: int = 1
    """What one more of the flat index is, in steps along the innermost axis."""

    @staticmethod
    def over(
        forms: Sequence[Linear],
        sizes: Mapping[str, Dim],
        axes: Axes,
        jumps: Mapping[str, Dim] | None = None,
    ) -> "Walk":
        """The walk along `axes`, on which one more is `jumps[axis]` elements further."""
        jumps = jumps or {}
        legs = (
            Leg(axis, sizes[axis], tuple(form[axis] * jumps.get(axis, 1) for form in forms))
            for axis in reversed(axes)
            if not (is_static(sizes[axis]) and sizes[axis] <= 1)
        )
        return Walk((0,) * len(forms), tuple(legs))

    @staticmethod
    def over_batch(forms: Sequence[Linear], contraction: Contraction) -> "Walk":
        """The one walk of a sum of walks that starts where the forms do."""
        walk = Walk.over(forms, contraction.sizes, contraction.batch)
        return replace(walk, start=tuple(form.start for form in forms))

    @property
    def width(self) -> int:
        return len(self.start)

    @property
    def table_varies(self) -> bool:
        return not all(is_static(*place) for place in self.table)

    def at(self, index: Dim) -> Place:
        """The place at a flat index, for a walk with no table."""
        place = self.start
        for leg in self.legs:
            index, along = index // leg.size, index % leg.size
            place = tuple(part + along * move for part, move in zip(place, leg.move, strict=True))
        return place

    def offset(self, index: int) -> int:
        """The value of the first part of that place."""
        offset = int(self.start[0])
        for leg in self.legs:
            index, along = divmod(index, int(leg.size))
            offset += along * int(leg.move[0])
        return offset

    @cached_property
    def instructions(self) -> int:
        """About how many it takes to find a place."""
        return 4 + sum(3 + sum(map(bool, leg.move)) for leg in self.legs)

    def tabulated(self) -> "Walk":
        """The same walk with a table for as many inner legs as fit, the outermost aside."""
        for count in reversed(range(1, len(self.legs))):
            inner = Walk((0,) * self.width, self.legs[:count])
            static_moves = all(is_static(*leg.move) for leg in inner.legs)
            most = TABLE_ENTRIES if static_moves else ARGUMENT_TABLE_ENTRIES
            if is_static(entries := prod(leg.size for leg in inner.legs)) and entries <= most:
                axes = tuple(leg.axis for leg in reversed(inner.legs))
                table = tuple(map(inner.at, range(entries)))
                return Walk(self.start, self.legs[count:], table, axes)
        return self


def loosened(value: Any, literal: int = LARGEST_LITERAL) -> Any:
    """A dynamic size, or a place or a walk whose numbers are dynamic but for those up to `literal`.

    Names, which go into comments, would keep equal kernels apart.
    """
    if isinstance(value, Walk):
        legs = (
            Leg("", loosened((leg.size,), literal)[0], loosened(leg.move, literal))
            for leg in value.legs
        )
        return replace(value, start=loosened(value.start, literal), legs=(*legs,))
    if isinstance(value, tuple):
        return (*(dynamic(n) if abs(int(n)) > literal else n for n in value),)
    return "any" if isinstance(value, str) else dynamic(value)


def element_walks(operand: Operand, c: Contraction) -> dict[str, Walk]:
    """The walks by which `templates/common/elements.cuh` finds any one element of an operand."""
    groups = {"along_m": c.m_axes, "along_n": c.n_axes, "along_k": c.k_axes}
    walks = {name: Walk.over(operand.forms, c.sizes, axes) for name, axes in groups.items()}
    return {"batch": Walk.over_batch(operand.forms, c), **walks}


def vector_length(operand: Operand, sizes: Mapping[str, Dim], axis: str | None, most: int) -> int:
    """How many neighbours along `axis`, up to `most`, can always move in one aligned access."""
    if axis is None or int(operand.offset[axis]) != 1:
        return 1
    bounds = [bound for bound in operand.bounds if bound.coordinate[axis]]
    if any(bound.coordinate[axis] != 1 for bound in bounds):
        return 1
    # A vector must also lie wholly on one side of each bound.
    others = [bound.limit for bound in bounds]
    for form in (operand.offset, *(bound.coordinate for bound in bounds)):
        others += form.start, *(form[other] for other in sizes if other != axis)
    length = min(most, min(operand.alignment, VECTOR_BYTES) // operand.dtype.itemsize)
    while length > 1 and (not divides(length, sizes[axis]) or any(n % length for n in others)):
        length //= 2
    return length


def distance(operand: Operand, axis: str | None) -> int:
    """The elements between neighbours along an axis, or `FAR` if that is not static."""
    stride = operand.offset[axis] if axis else FAR
    return FAR if isinstance(stride, Dynamic) else abs(stride)


def run_length(operand: Operand, extents: Mapping[str, int]) -> int:
    """How many elements of a box lie side by side in memory."""
    run = 1
    for axis in sorted(extents, key=lambda axis: distance(operand, axis)):
        if distance(operand, axis) == run:
            run *= extents[axis]
    return run


def places_of_a_warp(axes: Iterable[tuple[Dim, Dim]]) -> list[int]:
    """Where the first warp's threads are. Each axis is a count and a step, the fastest last."""
    moves = ([i * int(step) for i in range(min(int(count), WARP))] for count, step in axes)
    return [*map(sum, islice(product(*moves), WARP))]


def lines_touched(operand: Operand, places: Iterable[int], line_bytes: int = LINE_BYTES) -> int:
    """How many cache lines, or sectors, hold the elements at these places."""
    return len({place * operand.dtype.itemsize // line_bytes for place in places})


def innermost(axes: Axes) -> str | None:
    return axes[-1] if axes else None


def may_overflow(forms: Iterable[Linear], sizes: Mapping[str, Dim], counts: Iterable[Dim]) -> bool:
    """Whether a form, or a flat index up to one of `counts`, may not fit in 32 bits with a sign."""
    reaches = [
        abs(int(form.start)) + sum(abs(int(form[axis] * size)) for axis, size in sizes.items())
        for form in forms
    ]
    return max(*reaches, *counts) >= 2**31 - OVERRUN


def needs_64_bits(c: Contraction) -> bool:
    counts = c.count(c.batch + c.m_axes + c.n_axes), c.k
    return may_overflow(c.forms, c.sizes, counts)
