"""The CPU path of a convolution and its gradients: a matrix product for one tile at a time.

Arrays here have their channels split by group and outermost, so that a tile of each is a batch of
matrices: `y[g, k; n, *outputs] = w[g, k; c, *taps] @ patches[g, c, *taps; n, *outputs]`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from convkern.cpu.epilogue import CpuEpilogue, double
from convkern.cpu.tiling import Array, Shape, fit, length, tiles
from convkern.ir.dtype import DType
from convkern.ops.conv.phases import Phase

_WIDER = {"float32": DType.FLOAT64, "complex64": DType.COMPLEX128}


class Sliding(NamedTuple):
    """How a filter slides along one axis of the image."""

    stride: int
    dilation: int
    padding: int

    def extent(self, outputs: int, taps: int) -> int:
        """The pixels from the first that these taps read for these outputs to the last."""
        return (outputs - 1) * self.stride + (taps - 1) * self.dilation + 1

    def pixels(self, outputs: slice, taps: slice) -> range:
        """The coordinates of the pixels that `extent` counts. Any outside the image are padding."""
        first = outputs.start * self.stride + taps.start * self.dilation - self.padding
        return range(first, first + self.extent(length(outputs), length(taps)))


def fprop(x: Array, w: Array, axes: Sequence[Sliding], groups: int, output: CpuEpilogue) -> None:
    output = output.rearranged(partial(_by_group, groups))
    _correlate(_by_group(groups, x), w.reshape(*output.shape[:2], *w.shape[1:]), axes, output)


def dgrad(
    dy: Array, w: Array, parts: Iterable[Sequence[Phase] | None], groups: int, output: CpuEpilogue
) -> None:
    """A convolution at stride 1 for the pixels of each combination of remainders."""
    dy, output = _by_group(groups, dy), output.rearranged(partial(_by_group, groups))
    w = w.reshape(*dy.shape[:2], *w.shape[1:]).swapaxes(1, 2)
    for part in parts:
        if not part:
            for tile in tiles(output.shape, fit(output.shape, prod)):
                output.store(tile, output.zeros(tile))
            continue
        for remainders in product(*map(_remainders, part)):
            axes, pixels, taps = zip(*remainders, strict=True)
            _correlate(dy, w[..., *taps], axes, output.rearranged(itemgetter((..., *pixels))))


def wgrad(x: Array, dy: Array, axes: Sequence[Sliding], groups: int, output: CpuEpilogue) -> None:
    x, dy, output = _by_group(groups, x), _by_group(groups, dy), _widened(output, x)
    output = output.rearranged(lambda dw: dw.reshape(*dy.shape[:2], *dw.shape[1:]))
    shape = fit(dy.shape + output.shape[2:], partial(_footprint, axes))
    for tile in tiles(output.shape, shape[:2] + shape[dy.ndim :]):
        g, k, c, *taps = tile
        acc = output.zeros(tile)
        totals = np.zeros(acc.shape, double(acc))  # There may be any number of tiles.
        for n, *outputs in tiles(dy.shape[2:], shape[2 : dy.ndim]):
            patches = _patches(x[g, c, n], axes, outputs, taps, acc.dtype).conj()
            gradient = np.ascontiguousarray(dy[g, k, n, *outputs], acc.dtype)
            totals += (gradient.reshape(*acc.shape[:2], -1) @ patches.mT).reshape(acc.shape)
        output.store(tile, totals.astype(acc.dtype))


def bias_grad(dy: Array, output: CpuEpilogue) -> None:
    totals = np.zeros(output.shape, double(dy))
    for tile in tiles(dy.shape, fit(dy.shape, prod)):
        totals[tile[1]] += dy[tile].astype(totals.dtype).sum((0, *range(2, dy.ndim)))
    output.store((slice(None),), totals.astype(output.accumulator.label))


def _correlate(x: Array, w: Array, axes: Sequence[Sliding], output: CpuEpilogue) -> None:
    shape, output = fit(output.shape + w.shape[2:], partial(_footprint, axes)), _widened(output, x)
    for tile in tiles(output.shape, shape[: x.ndim]):
        g, k, n, *outputs = tile
        acc = output.zeros(tile)
        for c, *taps in tiles(w.shape[2:], shape[x.ndim :]):
            patches = _patches(x[g, c, n], axes, outputs, taps, acc.dtype)
            filters = np.ascontiguousarray(w[g, k, c, *taps], acc.dtype)
            acc += (filters.reshape(*acc.shape[:2], -1) @ patches).reshape(acc.shape)
        output.store(tile, acc)


def _widened(output: CpuEpilogue, x: Array) -> CpuEpilogue:
    """float32 sums in float64, as some BLAS kernels add in an order that would break "auto"."""
    return replace(output, accumulator=_WIDER.get(x.dtype.name, output.accumulator))


def _remainders(phase: Phase) -> Iterable[tuple[Sliding, slice, slice]]:
    """For each remainder: how its taps slide over `dy`, its pixels, and its taps in reverse."""
    pixel, output, tap = phase.pixel("p", "i"), phase.output("p", "r"), phase.tap("r", "i")
    for i in range(phase.remainders):
        skipped, first = divmod(int(pixel.start + i * pixel["i"]), phase.stride)
        axis = Sliding(stride=1, dilation=int(output["r"]), padding=skipped - int(output.start))
        yield axis, slice(first, None, phase.stride), slice(tap.start + i, None, tap["r"])


def _by_group(groups: int, images: Array) -> Array:
    """The view whose axes are the group, the channel of the group, the image and its pixels."""
    n, channels, *pixels = images.shape
    return np.moveaxis(images.reshape(n, groups, channels // groups, *pixels), 0, 2)


def _footprint(axes: Sequence[Sliding], shape: Shape) -> int:
    """A tile's region, its patches, the filters, the accumulators, and what is added to them."""
    (g, k, n, *outputs), (c, *taps) = shape[: 3 + len(axes)], shape[3 + len(axes) :]
    region = c * n * prod(map(Sliding.extent, axes, outputs, taps))
    pixels, k_size = n * prod(outputs), c * prod(taps)
    return g * (region + k_size * pixels + k * k_size + 2 * k * pixels)


def _patches(
    images: Array,
    axes: Sequence[Sliding],
    outputs: list[slice],
    taps: list[slice],
    dtype: DTypeLike,
) -> Array:
    """The matrices `[g; c, *taps; n, *outputs]` of what these taps read for these outputs."""
    region = _region(images, [*map(Sliding.pixels, axes, outputs, taps)], dtype)
    (g, c, n, *_), (group, channel, image, *pixel) = region.shape, region.strides
    window, places = (c, *map(length, taps)), (n, *map(length, outputs))
    to_next_tap = (step * axis.dilation for step, axis in zip(pixel, axes, strict=True))
    to_next_output = (step * axis.stride for step, axis in zip(pixel, axes, strict=True))
    strides = group, channel, *to_next_tap, image, *to_next_output
    view = as_strided(region, (g, *window, *places), strides)
    return np.ascontiguousarray(view).reshape(g, prod(window), prod(places))


def _region(images: Array, pixels: Sequence[range], dtype: DTypeLike) -> Array:
    """A copy of these pixels, with zeros where they lie outside the images."""
    region = np.zeros((*images.shape[:3], *map(len, pixels)), dtype)
    whole = (slice(None),) * 3
    inside = images[whole + tuple(slice(max(each.start, 0), max(each.stop, 0)) for each in pixels)]
    firsts = (max(-each.start, 0) for each in pixels)
    places = (slice(i, i + n) for i, n in zip(firsts, inside.shape[3:], strict=True))
    region[whole + tuple(places)] = inside
    return region
