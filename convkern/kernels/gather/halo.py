"""The lines of a halo: the pixels of the padded images, counted row by row."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

from convkern.ir.contraction import Contraction, Linear, Operand
from convkern.ir.dim import Dim, dynamic_like, is_one
from convkern.kernels.addressing import Walk
from convkern.kernels.gather.arrangement import HaloAxis


@dataclass(frozen=True)
class Halo:
    """With no axes, the lines are just an operand's own."""

    contraction: Contraction
    axes: tuple[HaloAxis, ...]

    @property
    def taps(self) -> int:
        return self.contraction.fixed(*(axis.tap for axis in self.axes))

    @property
    def reach(self) -> Dim:
        """The lines from the first tap to the last."""
        return self.line_of_tap.at(self.taps - 1)[0]

    @cached_property
    def sizes(self) -> dict[str, Dim]:
        """Of each axis of places, once it counts lines."""
        return {axis.place: self._size(axis) for axis in self.axes}

    @cached_property
    def line_of_pixel(self) -> Walk:
        """Where a pixel's window starts. Pixels past the last are past the last line."""
        c = self.contraction
        pixels = c.pixels if self.axes else ()
        sizes = {**c.sizes, **{image: max(c.sizes[image], 2) for image in pixels[:1]}}
        return Walk.over([self._line], sizes, pixels)

    @cached_property
    def line_of_tap(self) -> Walk:
        return Walk.over([self._line], self.contraction.sizes, (*(a.tap for a in self.axes),))

    def by_lines(self, operand: Operand) -> Operand:
        """The operand, with the index along each axis of places counting lines."""
        steps, bounds = dict(operand.offset.steps), list(operand.bounds)
        for axis in self.axes:
            bound, unit = bounds[axis.bound], self._unit(axis)
            steps[axis.place] = unit * bound.stride
            moves = {**bound.coordinate.steps, axis.place: unit}
            bounds[axis.bound] = replace(bound, coordinate=replace(bound.coordinate, steps=moves))
        return replace(operand, offset=replace(operand.offset, steps=steps), bounds=tuple(bounds))

    def most_lines(self, pixels: int) -> int:
        """Under so many aligned neighbours, which skip some wherever they start a new row."""
        lines, period, ahead = int(self.reach) + 1, 1, 0
        for leg in self.line_of_pixel.legs:
            lines += starts(pixels, period) * max(int(leg.move[0]) - ahead, 0)
            period, ahead = period * int(leg.size), int(leg.size * leg.move[0])
        return lines

    def _unit(self, axis: HaloAxis) -> int:
        """The pixels from one line to the next, such that no tap falls between."""
        c = self.contraction
        coordinate = c.a.bounds[axis.bound].coordinate
        spacing = 0 if is_one(c.sizes[axis.tap]) else coordinate[axis.tap]
        return gcd(int(coordinate[axis.place]), int(spacing))

    def _steps(self, axis: HaloAxis) -> dict[str, Dim]:
        coordinate = self.contraction.a.bounds[axis.bound].coordinate
        return {name: coordinate[name] // self._unit(axis) for name in (axis.place, axis.tap)}

    def _size(self, axis: HaloAxis) -> Dim:
        """The padding before the next row serves as that after this one, where it can."""
        c, bound = self.contraction, self.contraction.a.bounds[axis.bound]
        last_window, last_tap = ((c.sizes[name] - 1) * n for name, n in self._steps(axis).items())
        extent = last_window + last_tap + 1
        if self._unit(axis) > 1 or len(bound.coordinate.steps) > 2:  # A strip, or a fold.
            return extent
        before = max(-bound.coordinate.start, 0)
        shared = max(before + bound.limit, extent - before, last_window + 1)
        return dynamic_like(min(extent, shared), extent, shared)

    @cached_property
    def _line(self) -> Linear:
        c, steps = self.contraction, dict[str, Dim]()
        moves = {axis.place: self._steps(axis) for axis in self.axes}
        pitch: Dim = 1
        for place in reversed(c.pixels if self.axes else ()):
            steps |= {name: n * pitch for name, n in moves.get(place, {place: 1}).items()}
            pitch *= self.sizes.get(place, c.sizes[place])
        return Linear(steps)


def starts(count: int, period: int) -> int:
    """How often, at most, a new period starts after the first of `count` aligned neighbours."""
    return (count - 1 + period - gcd(count, period)) // period
