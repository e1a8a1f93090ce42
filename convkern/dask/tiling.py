"""A convolution of Dask arrays as a grid of small ones, which run where their chunks are."""

from dataclasses import dataclass
from math import isnan
from typing import Any

import dask.array as da

from convkern.dask.halos import Strip, strips
from convkern.ir.tensor import Tensor
from convkern.ops.conv.describe import Geometry
from convkern.runtime.libraries import Array
from convkern.runtime.libraries.base import dtype_of
from convkern.tuning.options import Options, captured_options

Chunks = tuple[tuple[int, ...], ...]


def as_dask(name: str, array: Array) -> Array:
    """A NumPy or CuPy array becomes one chunk."""
    if isinstance(array, da.Array):
        if any(map(isnan, array.shape)):
            raise ValueError(f"{name} has chunks of unknown size: call its compute_chunk_sizes()")
        return array
    if not hasattr(array, "__array_function__"):
        raise TypeError(f"{name} must be a Dask, NumPy or CuPy array, got {type(array).__name__}")
    return da.from_array(array, chunks=-1)


def described(name: str, array: Array) -> Tensor:
    return Tensor.dense(name, dtype_of(name, array.dtype.name), array.shape)


@dataclass(frozen=True)
class Tiling:
    """The grid of tiles. It goes to the workers with each task, and so do the options in it."""

    strips: dict[int, tuple[Strip, ...]]
    """Those of each spatial axis, by its place in the layout."""
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    layout: str
    options: Options

    @staticmethod
    def of(x: Array, w: Tensor, layout: str, precision: str | None, *settings: object) -> "Tiling":
        """Follows the chunks of `x`. The settings are stride, padding, dilation and groups."""
        rank = w.ndim - 2
        _, axes, windows, groups = Geometry.parse(rank, described("x", x), w, *settings, layout)
        windows, letters = windows[-rank:], [letter for letter in layout if letter not in "NC"]
        return Tiling(
            {
                layout.index(letter): strips(window, x.chunks[axes.index(letter)])
                for letter, window in zip(letters, windows, strict=True)
            },
            tuple(window.stride for window in windows),
            tuple(window.dilation for window in windows),
            groups,
            layout,
            captured_options(precision),
        )

    @property
    def rank(self) -> int:
        return len(self.strips)

    def batched(self, images: Array) -> Array:
        return images if images.ndim == len(self.layout) else images[None]

    def with_halos(self, x: Array) -> Array:
        """Images with one chunk for each tile, which holds all of the pixels that it needs."""
        x = self.batched(x).rechunk({self.layout.index("C"): -1})
        for axis, parts in self.strips.items():
            before = (slice(None),) * axis
            bands = [
                x[(*before, slice(part.start, part.stop))].rechunk({axis: -1}) for part in parts
            ]
            x = da.concatenate(bands, axis)
        return x

    def output_chunks(self, images: Array, filters: int) -> Chunks:
        chunks = {0: images.chunks[0], self.layout.index("C"): (filters,)}
        for axis, parts in self.strips.items():
            chunks[axis] = tuple(part.outputs for part in parts)
        return tuple(chunks[axis] for axis in range(images.ndim))

    def settings(self, tile: tuple[int, ...]) -> dict[str, Any]:
        """The keywords of the call for the tile at an index of the grid."""
        return dict(
            stride=self.stride,
            padding=tuple(parts[tile[axis]].padding for axis, parts in self.strips.items()),
            dilation=self.dilation,
            groups=self.groups,
            layout=self.layout,
        )
