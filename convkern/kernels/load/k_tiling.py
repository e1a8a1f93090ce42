"""How a mainloop goes through the K axes: in k-tiles, each a small box of them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

from convkern.arch.features import SECTOR_BYTES
from convkern.ir.contraction import Axes, Bound, Contraction, Linear, Operand
from convkern.ir.dim import (
    Dim,
    as_static,
    by_value,
    ceil_div,
    divides,
    dynamic,
    is_static,
    round_up,
)
from convkern.kernels.addressing import Walk, distance, innermost, run_length


@dataclass(frozen=True)
class KTiling:
    contraction: Contraction
    box: Mapping[str, Dim]
    """The extent along each K axis."""

    @staticmethod
    def choose(contraction: Contraction, tile_k: int) -> "KTiling":
        """The best box of about `tile_k` elements.

        Many channels make a box of channels alone. Few make one of whole filter rows.
        """
        tilings = (KTiling(contraction, box) for box in _boxes(contraction, tile_k))
        return min(tilings, key=lambda tiling: tiling._cost(tile_k))

    @staticmethod
    def choose_exactly(contraction: Contraction, tile_ks: Sequence[int], vector: int) -> "KTiling":
        """The best box of one of these sizes, with whole vectors along the innermost axis."""

        def cost(tiling: KTiling) -> float:
            lines = tiling.tile_k // tiling.slots[contraction.k_axes[-1]]
            return (tiling.tile_k + max(tile_ks) / 5 + lines / 4) / tiling.tile_k / tiling._filled

        *outer, inner = contraction.k_axes
        sizes = [contraction.sizes[axis] for axis in outer]
        choices = [[n for n in (1, 2, 3, 4, 6, 8, 12, 16) if n < 2 * size] for size in sizes]
        boxes = (
            dict(zip(outer, extents, strict=True)) | {inner: tile_k // prod(extents)}
            for tile_k, extents in product(tile_ks, product(*choices))
            if tile_k % (prod(extents) * vector) == 0
        )
        return min((KTiling(contraction, box) for box in boxes), key=cost)

    @staticmethod
    def of_pixels(contraction: Contraction, tile_k: int) -> "KTiling":
        """A box of `tile_k` elements for a wgrad.

        A few pixels of each of several images need the fewest tests for padding.
        """
        (_, *places), sizes = contraction.k_axes, as_static(contraction.sizes)

        def cost(box: dict[str, int]) -> tuple[int, ...]:
            covered = prod(round_up(sizes[axis], extent) for axis, extent in box.items())
            extents = [box[axis] for axis in places]
            return covered, abs(prod(extents) - 8), *extents

        return KTiling(contraction, min(_power_of_two_boxes(contraction.k_axes, tile_k), key=cost))

    @staticmethod
    def along_memory(contraction: Contraction, tile_k: int) -> "KTiling":
        """A box of `tile_k` elements that is well filled, and lies in few runs of memory."""
        axes = contraction.k_axes

        def cost(tiling: KTiling) -> float:
            runs = tile_k // tiling.slots[axes[-1]]
            return (1 + runs * 1.5 / tile_k + tiling.slots[axes[0]] / 1e3) / tiling._filled

        tilings = (KTiling(contraction, box) for box in _power_of_two_boxes(axes, tile_k))
        return min(tilings, key=cost)

    def over(self, other: Contraction) -> "KTiling | None":
        """The same k-tiles over another contraction, or None if they would sum in another order."""
        tiling = KTiling(other, {axis: self.box.get(axis, 1) for axis in other.k_axes})
        return tiling if tiling.summation == self.summation else None

    def with_dynamic_box(self) -> "KTiling":
        """The tiling with a dynamic box: a power of two along each axis of dynamic size.

        An extent that is no power of two is a whole axis, so what is added to it reads as zeros.
        """
        sizes = self.contraction.sizes
        varying = [axis for axis in self.box if not is_static(sizes[axis])]
        rounded = {axis: 1 << (extent - 1).bit_length() for axis, extent in self.slots.items()}
        return replace(self, box=rounded | {axis: dynamic(rounded[axis]) for axis in varying})

    @property
    def summation(self) -> Hashable:
        """The order of the terms: within a k-tile, and from one k-tile to the next."""
        sizes = self.contraction.sizes
        box = tuple((a, sizes[a], min(n, sizes[a])) for a, n in self.box.items() if sizes[a] > 1)
        return by_value(box), tuple(axis for axis in self.order if self.counts[axis] > 1)

    @cached_property
    def tile_k(self) -> int:
        return int(prod(self.box.values()))

    @property
    def is_static(self) -> bool:
        return is_static(*self.box.values())

    @cached_property
    def slots(self) -> Mapping[str, int]:
        """The box as threads share it out. To them, a dynamic one is a line."""
        if self.is_static:
            return as_static(self.box)
        return dict.fromkeys(self.box, 1) | {self.contraction.k_axes[-1]: self.tile_k}

    @property
    def counts(self) -> dict[str, Dim]:
        """The k-tiles along each axis."""
        sizes = self.contraction.sizes
        return {axis: ceil_div(sizes[axis], extent) for axis, extent in self.box.items()}

    @property
    def k_tiles(self) -> Dim:
        return prod(self.counts.values())

    @cached_property
    def sliding(self) -> Axes:
        """The K axes along which an operand may run into its padding."""
        bounds = self.contraction.a.bounds + self.contraction.b.bounds
        return tuple(axis for axis in self.box if any(b.coordinate[axis] for b in bounds))

    def bounded(self, operand: Operand) -> Operand:
        """The operand with a further bound for each axis that ends in the middle of a box."""
        sizes = self.contraction.sizes
        ragged = (
            a for a, n in self.box.items() if not (isinstance(n, int) and divides(n, sizes[a]))
        )
        ends = tuple(Bound(Linear({axis: 1}), sizes[axis]) for axis in ragged)
        return replace(operand, bounds=operand.bounds + ends)

    @property
    def order(self) -> Axes:
        """The K axes in mainloop order. Sliding ones go fastest, as they read the same lines."""
        return tuple(sorted(self.box, key=lambda axis: axis in self.sliding))

    def walk(self, operand: Operand) -> Walk:
        """Where each k-tile starts."""
        return Walk.over(operand.forms, self.counts, self.order, self.box).tabulated()

    @property
    def _filled(self) -> float:
        """The share of the boxes that lies within the axes."""
        sizes = {axis: n for axis, n in as_static(self.contraction.sizes).items() if n}
        return prod(sizes[a] / round_up(sizes[a], n) for a, n in self.slots.items() if a in sizes)

    def _cost(self, tile_k: int) -> float:
        """The time of a useful element of K, where 1 is that of its arithmetic alone."""
        time = self.tile_k + tile_k / 32 + 0.08 * prod(self.slots[axis] for axis in self.sliding)
        time += 0.04 * abs(self.tile_k - tile_k)
        for operand, mn_axes in map(self.contraction.side, "ab"):
            if distance(operand, innermost(mn_axes)) * operand.dtype.itemsize >= SECTOR_BYTES:
                used = run_length(operand, self.slots) * operand.dtype.itemsize
                time += 0.05 * self.tile_k * max(SECTOR_BYTES / used - 1, 0)
        return float(time / (self.tile_k * self._filled))


def _power_of_two_boxes(axes: Axes, elements: int) -> Iterator[dict[str, int]]:
    every = product([1 << i for i in range(elements.bit_length())], repeat=len(axes))
    return (dict(zip(axes, each, strict=True)) for each in every if prod(each) == elements)


def _boxes(contraction: Contraction, tile_k: int) -> Iterator[dict[str, int]]:
    """Boxes that take all, one element or (along one axis at most) a power of two of each axis."""
    most = tile_k * 8 // 5
    sizes = [int(contraction.sizes[axis]) for axis in contraction.k_axes]
    powers = [1 << i for i in range(tile_k.bit_length())]
    choices = [
        [n for n in powers if n < size or n == 1] + [size] * (1 < size <= most) for size in sizes
    ]
    for extents in product(*choices):
        partial = sum(1 < extent != size for extent, size in zip(extents, sizes, strict=True))
        if partial <= 1 and prod(extents) <= most:
            yield dict(zip(contraction.k_axes, extents, strict=True))
