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


def batched(array: Array) -> Array:
    return array if array.ndim == 4 else array[None]


@dataclass(frozen=True)
class Tiling:
    """The grid of tiles. It goes to the workers with each task, and so do the options in it."""

    rows: tuple[Strip, ...]
    columns: tuple[Strip, ...]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    layout: str
    options: Options

    @staticmethod
    def of(x: Array, w: Tensor, layout: str, precision: str | None, *settings: object) -> "Tiling":
        """Follows the chunks of `x`. The settings are stride, padding, dilation and groups."""
        _, axes, (rows, columns), groups = Geometry.parse(
            2, described("x", x), w, *settings, layout
        )
        return Tiling(
            strips(rows, x.chunks[axes.index("H")]),
            strips(columns, x.chunks[axes.index("W")]),
            (rows.stride, columns.stride),
            (rows.dilation, columns.dilation),
            groups,
            layout,
            captured_options(precision),
        )

    def with_halos(self, x: Array) -> Array:
        """Images with one chunk for each tile, which holds all of the pixels that it needs."""
        x = batched(x).rechunk({self.layout.index("C"): -1})
        for letter, parts in (("H", self.rows), ("W", self.columns)):
            axis = self.layout.index(letter)
            before = (slice(None),) * axis
            bands = [
                x[(*before, slice(part.start, part.stop))].rechunk({axis: -1}) for part in parts
            ]
            x = da.concatenate(bands, axis)
        return x

    def output_chunks(self, images: Array, filters: int) -> Chunks:
        chunks = {
            "N": images.chunks[0],
            "C": (filters,),
            "H": tuple(strip.outputs for strip in self.rows),
            "W": tuple(strip.outputs for strip in self.columns),
        }
        return tuple(chunks[letter] for letter in self.layout)

    def settings(self, tile: tuple[int, ...]) -> dict[str, Any]:
        """The keywords of the call for the tile at an index of the grid."""
        row, column = (tile[self.layout.index(letter)] for letter in "HW")
        return dict(
            stride=self.stride,
            padding=(self.rows[row].padding, self.columns[column].padding),
            dilation=self.dilation,
            groups=self.groups,
            layout=self.layout,
        )
