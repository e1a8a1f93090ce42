"""How a main loop goes through the depth axes: in steps, each a small box of them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from convkern.kernels.addressing import Walk, innermost
from convkern.problems.contraction import Axes, Bound, Contraction, Linear, Operand
from convkern.problems.sizes import RunTime, ceil_div, divides, known, round_up

SECTOR_BYTES = 32
"""The least that the L2 cache delivers."""
FAR = 1 << 20
"""Stands for a stride that is not known, or for no stride, when layouts are weighed."""


@dataclass(frozen=True)
class Stepping:
    contraction: Contraction
    box: Mapping[str, int]
    """The extent along each depth axis."""

    @staticmethod
    def choose(contraction: Contraction, depth: int) -> "Stepping":
        """The best box of about `depth` elements.

        Many channels make a box of channels alone. Few make one of whole filter rows.
        """
        steppings = (Stepping(contraction, box) for box in _boxes(contraction, depth))
        return min(steppings, key=lambda stepping: stepping._cost(depth))

    @staticmethod
    def choose_exactly(contraction: Contraction, depths: Sequence[int], vector: int) -> "Stepping":
        """The best box of one of these sizes, with whole vectors along the innermost axis."""

        def cost(stepping: Stepping) -> float:
            lines = stepping.depth // stepping.box[contraction.depth[-1]]
            return (
                (stepping.depth + max(depths) / 5 + lines / 4) / stepping.depth / stepping._filled
            )

        *outer, inner = contraction.depth
        sizes = [contraction.sizes[axis] for axis in outer]
        choices = [[n for n in (1, 2, 3, 4, 6, 8, 12, 16) if n < 2 * size] for size in sizes]
        boxes = (
            dict(zip(outer, extents, strict=True)) | {inner: depth // prod(extents)}
            for depth, extents in product(depths, product(*choices))
            if depth % (prod(extents) * vector) == 0
        )
        return min((Stepping(contraction, box) for box in boxes), key=cost)

    @staticmethod
    def of_pixels(contraction: Contraction, depth: int) -> "Stepping":
        """A box of `depth` elements for a weight gradient. Axes before the images are whole.

        A few pixels of each of several images need the fewest tests for padding.
        """
        *whole, image, down, across = contraction.depth
        sizes, pixels = contraction.sizes, depth // contraction.count(tuple(whole))
        axes = image, down, across
        powers = [1 << i for i in range(pixels.bit_length())]
        boxes = (dict(zip(axes, extents, strict=True)) for extents in product(powers, repeat=3))

        def cost(box: dict[str, int]) -> tuple[int, ...]:
            covered = prod(round_up(sizes[axis], extent) for axis, extent in box.items())
            return covered, abs(box[down] * box[across] - 8), box[down]

        best = min((box for box in boxes if prod(box.values()) == pixels), key=cost)
        return Stepping(contraction, {axis: sizes[axis] for axis in whole} | best)

    @staticmethod
    def along_memory(contraction: Contraction, depth: int) -> "Stepping":
        """A box of `depth` elements that is well filled, and lies in few pieces of memory."""
        powers = [1 << i for i in range(depth.bit_length())]
        every = product(powers, repeat=len(contraction.depth))
        boxes = (dict(zip(contraction.depth, e, strict=True)) for e in every if prod(e) == depth)

        def cost(stepping: Stepping) -> float:
            runs = depth // stepping.box[contraction.depth[-1]]
            return (
                1 + runs * 1.5 / depth + stepping.box[contraction.depth[0]] / 1e3
            ) / stepping._filled

        return min((Stepping(contraction, box) for box in boxes), key=cost)

    def over(self, other: Contraction) -> "Stepping | None":
        """The same boxes over the same sums, as another contraction has them."""
        stepping = Stepping(other, {axis: self.box.get(axis, 1) for axis in other.depth})
        return stepping if stepping.summation == self.summation else None

    def with_any_box(self) -> "Stepping":
        """The box at run time, as a power of two along each axis whose size varies.

        An extent that is no power of two is a whole axis, so what is added to it reads as zeros.
        """
        sizes = self.contraction.sizes
        varying = [axis for axis in self.box if not known(sizes[axis])]
        rounded = {axis: 1 << (extent - 1).bit_length() for axis, extent in self.box.items()}
        return replace(self, box=rounded | {axis: RunTime(rounded[axis]) for axis in varying})

    @property
    def summation(self) -> Hashable:
        """The order of the terms: within a step, and from one step to the next."""
        sizes = self.contraction.sizes
        box = tuple((a, sizes[a], min(n, sizes[a])) for a, n in self.box.items() if sizes[a] > 1)
        return box, tuple(axis for axis in self.order if self.counts[axis] > 1)

    @property
    def depth(self) -> int:
        return int(prod(self.box.values()))

    @property
    def is_fixed(self) -> bool:
        return known(*self.box.values())

    @property
    def slots(self) -> Mapping[str, int]:
        """The box as threads share it out. To them, one that is not fixed is a line."""
        if self.is_fixed:
            return self.box
        return dict.fromkeys(self.box, 1) | {self.contraction.depth[-1]: self.depth}

    @property
    def counts(self) -> dict[str, int]:
        """The steps along each axis."""
        sizes = self.contraction.sizes
        return {axis: ceil_div(sizes[axis], extent) for axis, extent in self.box.items()}

    @property
    def steps(self) -> int:
        return prod(self.counts.values())

    @property
    def sliding(self) -> Axes:
        """The depth axes along which an operand may run into its padding."""
        bounds = self.contraction.a.bounds + self.contraction.b.bounds
        return tuple(axis for axis in self.box if any(b.coordinate[axis] for b in bounds))

    def bounded(self, operand: Operand) -> Operand:
        """The operand with a further bound for each axis that ends in the middle of a box."""
        sizes = self.contraction.sizes
        ragged = (a for a, n in self.box.items() if not (known(n) and divides(n, sizes[a])))
        ends = tuple(Bound(Linear({axis: 1}), sizes[axis]) for axis in ragged)
        return replace(operand, bounds=operand.bounds + ends)

    @property
    def order(self) -> Axes:
        """Of the steps. Sliding axes go fastest, as their steps read the same lines."""
        return tuple(sorted(self.box, key=lambda axis: axis in self.sliding))

    def walk(self, operand: Operand) -> Walk:
        """Where each step starts."""
        return Walk.over(operand.forms, self.counts, self.order, self.box).tabulated()

    @property
    def _filled(self) -> float:
        """The share of the boxes that lies within the axes."""
        sizes = self.contraction.sizes
        return prod(
            sizes[axis] / round_up(sizes[axis], extent) if known(sizes[axis]) and sizes[axis] else 1
            for axis, extent in self.box.items()
        )

    def _cost(self, depth: int) -> float:
        """The time of a useful element of depth, where 1 is that of its arithmetic alone."""
        time = self.depth + depth / 32 + 0.08 * prod(self.box[axis] for axis in self.sliding)
        time += 0.04 * abs(self.depth - depth)
        for operand, rows in (
            (self.contraction.a, self.contraction.rows),
            (self.contraction.b, self.contraction.columns),
        ):
            if distance(operand, innermost(rows)) * operand.dtype.itemsize >= SECTOR_BYTES:
                used = run_length(operand, self.box) * operand.dtype.itemsize
                time += 0.05 * self.depth * max(SECTOR_BYTES / used - 1, 0)
        return float(time / (self.depth * self._filled))


def distance(operand: Operand, axis: str | None) -> int:
    """The elements between neighbours along an axis, as far as that is sure."""
    stride = operand.offset[axis] if axis else FAR
    return abs(stride) if known(stride) else FAR


def run_length(operand: Operand, extents: Mapping[str, int]) -> int:
    """How many elements of a box lie side by side in memory."""
    run = 1
    for axis in sorted(extents, key=lambda axis: distance(operand, axis)):
        if distance(operand, axis) == run:
            run *= extents[axis]
    return run


def _boxes(contraction: Contraction, depth: int) -> Iterator[dict[str, int]]:
    """Boxes that take all, one element or (along one axis at most) a power of two of each axis."""
    most = depth * 8 // 5
    sizes = [contraction.sizes[axis] for axis in contraction.depth]
    powers = [1 << i for i in range(depth.bit_length())]
    choices = [
        [n for n in powers if n < size or n == 1] + [size] * (1 < size <= most)
        if known(size)
        else powers
        for size in sizes
    ]
    for extents in product(*choices):
        cut = sum(1 < extent != size for extent, size in zip(extents, sizes, strict=True))
        if cut <= 1 and prod(extents) <= most:
            yield dict(zip(contraction.depth, extents, strict=True))
