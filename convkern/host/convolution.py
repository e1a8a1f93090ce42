"""The convolution, as a matrix product for each group of one tile at a time.

Arrays here have their channels split by group and outermost, so that a tile of each is a batch of
matrices: `y[g, k; n, p, q] = w[g, k; c, r, s] @ patches[g, c, r, s; n, p, q]`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from convkern.host.epilogue import Output
from convkern.host.tiling import Shape, Tile, fit, length, tiles
from convkern.host.views import Array
from convkern.problems.convolution import Convolution


@dataclass(frozen=True)
class Axis:
    """How a filter slides down, or across, the image."""

    stride: int
    dilation: int
    padding: int

    def extent(self, outputs: int, taps: int) -> int:
        """The pixels from the first that these taps read for these outputs to the last."""
        return (outputs - 1) * self.stride + (taps - 1) * self.dilation + 1

    def pixels(self, outputs: slice, taps: slice) -> range:
        """Those pixels' coordinates. Any outside the image are padding."""
        first = outputs.start * self.stride + taps.start * self.dilation - self.padding
        return range(first, first + self.extent(length(outputs), length(taps)))


def convolve(problem: Convolution, x: Array, w: Array, output: Output) -> None:
    """Stores the convolution of NCHW images with KCRS filters."""
    down, across = map(Axis, problem.stride, problem.dilation, problem.padding)
    grouped = partial(by_group, groups=problem.groups)
    x, output = grouped(x), output.rearranged(grouped)
    correlate(x, w.reshape(*output.shape[:2], *w.shape[1:]), down, across, output)


def correlate(x: Array, w: Array, down: Axis, across: Axis, output: Output) -> None:
    """Stores the convolution of arrays that are split by group."""
    depth = w.shape[2:]
    shape = fit(output.shape + depth, partial(footprint, down, across))
    for tile in tiles(output.shape, shape[:5]):
        g, k, n, p, q = tile
        sums = output.zeros(tile)
        for c, r, s in tiles(depth, shape[5:]):
            matrices = patches(x[g, c, n], (down, across), (p, q), (r, s), sums.dtype)
            filters = np.ascontiguousarray(w[g, k, c, r, s], sums.dtype)
            sums += (filters.reshape(*sums.shape[:2], -1) @ matrices).reshape(sums.shape)
        output.store(tile, sums)


def by_group(nchw: Array, groups: int) -> Array:
    """The view whose axes are group, channel of the group, image, row and column."""
    images, channels, height, width = nchw.shape
    return np.moveaxis(nchw.reshape(images, groups, channels // groups, height, width), 0, 2)


def footprint(down: Axis, across: Axis, shape: Shape) -> int:
    """The region, its patches, the filters, the sums, and what is being added to the sums."""
    g, k, n, p, q, c, r, s = shape
    region = c * n * down.extent(p, r) * across.extent(q, s)
    pixels, depth = n * p * q, c * r * s
    return g * (region + depth * pixels + k * depth + 2 * k * pixels)


def patches(
    images: Array, axes: tuple[Axis, Axis], outputs: Tile, taps: Tile, dtype: DTypeLike
) -> Array:
    """The matrices `[g; c, r, s; n, p, q]` of what these taps read for these outputs."""
    (down, across), (g, c, n, _, _) = axes, images.shape
    (p, q), (r, s) = map(length, outputs), map(length, taps)
    rows, columns = map(Axis.pixels, axes, outputs, taps)
    region = _region(images, rows, columns, dtype)
    group, channel, image, row, column = region.strides
    tap = row * down.dilation, column * across.dilation
    pixel = row * down.stride, column * across.stride
    view = as_strided(region, (g, c, r, s, n, p, q), (group, channel, *tap, image, *pixel))
    return np.ascontiguousarray(view).reshape(g, c * r * s, n * p * q)


def _region(images: Array, rows: range, columns: range, dtype: DTypeLike) -> Array:
    """A copy of these rows and columns, with zeros where they lie outside the images."""
    region = np.zeros((*images.shape[:-2], len(rows), len(columns)), dtype)
    inside = images[..., _from_zero(rows), _from_zero(columns)]
    top, left = max(-rows.start, 0), max(-columns.start, 0)
    region[..., top : top + inside.shape[-2], left : left + inside.shape[-1]] = inside
    return region


def _from_zero(pixels: range) -> slice:
    return slice(max(pixels.start, 0), max(pixels.stop, 0))
