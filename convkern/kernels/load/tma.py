"""An operand as TMA brings it to shared memory (see `templates/load/tma.j2`)."""

from dataclasses import dataclass, replace
from functools import cached_property

from convkern.ir.contraction import Axes, Contraction, Linear
from convkern.ir.dim import ceil_div, round_up, static
from convkern.ir.plan import TensorMap
from convkern.kernels.addressing import Walk
from convkern.kernels.load.tma_layout import CHUNK, TmaLayout

LONGEST_BOX = 256


@dataclass(frozen=True)
class TmaLoad:
    """The TMA loads of one operand's stages. Its rows are its M or N."""

    contraction: Contraction
    layout: TmaLayout
    tile_mn: int
    width: int
    """The bytes of K in a stage."""
    order: Axes
    """The K axes, in the order that the stages go through them."""
    multicast: bool
    """Whether both blocks of a cluster want the same rows, and so each copies half."""

    @property
    def is_legal(self) -> bool:
        if self.tap_rows:
            return not self.multicast
        chunks = self.tile_mn / (CHUNK * (1 + self.multicast))
        return not self.layout.in_chunks or (chunks.is_integer() and chunks <= 4)

    @cached_property
    def tap_rows(self) -> int:
        strips = self.layout.im2col and self.layout.padded and not self.layout.mn_major
        return static(self.layout.taps[0][self.order[-1]]) if strips else 0

    @cached_property
    def stage_rows(self) -> int:
        further_taps = int(self.layout.sizes[self.order[-1]] - 1)
        return self.tile_mn + round_up(further_taps * self.tap_rows, 8)

    @property
    def stage_bytes(self) -> int:
        return self.stage_rows * self.width

    @cached_property
    def row_alignment(self) -> int:
        """The largest power of two that divides the bytes from one line of a box to the next."""
        pitch = int(self.layout.dimensions[1].stride) * self.layout.operand.dtype.itemsize
        return pitch & -pitch or self.width

    @property
    def copy_rows(self) -> int:
        if self.layout.in_chunks:
            return CHUNK
        halved = self.multicast or (self.tile_mn > LONGEST_BOX and not self.layout.im2col)
        return self.stage_rows // (1 + halved)

    @property
    def map(self) -> TensorMap:
        layout, operand = self.layout, self.layout.operand
        box = (CHUNK, self._box_k) if layout.mn_major else (self._box_k, self.copy_rows)
        return TensorMap(
            operand.name,
            operand.dtype,
            layout.start,
            shape=tuple(int(d.size) for d in layout.dimensions),
            strides=tuple(int(d.stride) * operand.dtype.itemsize for d in layout.dimensions[1:]),
            box=box if layout.im2col else box + (1,) * (len(layout.dimensions) - 2),
            im2col=layout.sweep if layout.im2col else None,
        )

    @property
    def batch(self) -> Walk:
        return Walk.over_batch(self._coordinates, self.contraction)

    @property
    def row(self) -> Walk:
        """The walk over rows. Those past the last run on along the outermost axis, even of 1."""
        sizes = {**self.layout.walked_sizes, self.layout.rows[0]: 2}
        return Walk.over(self._coordinates, sizes, self.layout.rows)

    @property
    def k_tile(self) -> Walk:
        if self.contraction.is_wgrad:
            axes = self.layout.pixel_axes
            pixels = Walk.over(self._coordinates, {**self.layout.sizes, axes[0]: 2}, axes)
            return replace(pixels, unit=self._box_k)
        channel = self.contraction.k_axes[-1]
        counts = {**self.layout.sizes, channel: ceil_div(self.layout.sizes[channel], self._box_k)}
        axes = self.order[:-1] if self.tap_rows else self.order
        return Walk.over(self._coordinates, counts, axes, {channel: self._box_k})

    @property
    def _box_k(self) -> int:
        return self.width // self.layout.operand.dtype.itemsize

    @property
    def _coordinates(self) -> list[Linear]:
        return [dimension.coordinate for dimension in self.layout.dimensions] + self.layout.taps
