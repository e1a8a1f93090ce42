"""A sample of a layer's result in float64, which stays small however large the arrays are.

Each function gives an index into the result, and the values that belong there.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
import torch

from convkern.layers import ConvLayer
from convkern.layers.conv import SETTINGS
from convkern.profiler.arrays import widened
from convkern.runtime.libraries import Array, Shape

ROWS = 64
MOST_PIXELS = 1 << 15
MOST_VALUES = 1 << 27
"""The size of the largest array that a reference makes, unless the smallest sample needs more."""

Sample = tuple[Any, Array]


def of_product(a: Array, b: Array) -> Sample:
    rows = _spread(len(a), ROWS)
    return rows, widened(a[rows]) @ widened(b)


def of_convolution(layer: ConvLayer, direction: str, first: Array, second: Array) -> Sample:
    """The arrays are those of the layer's call, with PyTorch's axes."""
    if direction == "grad-weight":
        return _wgrad(layer, first, second)
    if direction == "forward":
        return _pixels(layer, first, second, layer.output_sizes, is_dgrad=layer.transposed)
    dy, w = (first, second) if layer.transposed else (second, first)
    return _pixels(layer, dy, w, layer.sizes, is_dgrad=not layer.transposed)


def _pixels(layer: ConvLayer, images: Array, w: Array, sizes: Shape, is_dgrad: bool) -> Sample:
    """All channels of the first and last images, at all pixels or at a random choice of them."""
    shape = min(layer.n, 2), *sizes
    count, window = prod(shape), images.shape[1] * prod(layer.taps)
    most = min(count, MOST_PIXELS, MOST_VALUES // window)
    chosen = np.union1d(np.random.default_rng(0).choice(count, most, replace=False), [0, count - 1])
    end, *pixels = (images.new_tensor(i, dtype=torch.long) for i in np.unravel_index(chosen, shape))
    n = end * (layer.n - 1)

    # The place that each tap reads for each pixel, as (pixel, tap, axis).
    stride, pad, dilation = (n.new_tensor(layer.per_axis(name)) for name in SETTINGS)
    offsets = n.new_tensor([*np.ndindex(layer.taps)]) * dilation - pad
    at = torch.stack(pixels, -1)[:, None]
    if is_dgrad:
        at = torch.where((at - offsets) % stride == 0, (at - offsets) // stride, -1)
    else:
        at = at * stride + offsets
    inside = ((at >= 0) & (at < n.new_tensor(images.shape[2:]))).all(-1, keepdim=True)
    windows = images.movedim(1, -1)[n[:, None], *(at * inside).unbind(-1)].masked_fill_(~inside, 0)

    windows = windows.double().unflatten(2, (layer.groups, -1))
    filters = w.double().flatten(2).unflatten(0, (layer.groups, -1))
    sums = torch.einsum("ptgk,gkct->pgc" if is_dgrad else "ptgc,gkct->pgk", windows, filters)
    return (n, slice(None), *pixels), sums.flatten(1)


def _wgrad(layer: ConvLayer, x: Array, dy: Array) -> Sample:
    """All taps, of as many of each group's filters and channels as there is room for."""
    filters, channels, *taps = layer.shapes[1]
    per_group, outputs = filters // layer.groups, prod(dy.shape[2:])
    room = MOST_VALUES // layer.groups
    some_filters = _spread(per_group, room // (layer.n * outputs))
    some_channels = _spread(channels, room // max(x[:, 0].numel(), prod(taps) * outputs))

    groups = torch.arange(layer.groups, device=x.device)[:, None]
    k, c = groups.new_tensor(some_filters), groups.new_tensor(some_channels)
    k, of_x = (groups * per_group + k).flatten(), (groups * channels + c).flatten()
    x, dy = x[:, of_x].double().contiguous(), dy[:, k].double().contiguous()
    like_w = x.new_empty(len(k), len(c), *taps)
    settings = *map(layer.per_axis, SETTINGS), False, [0] * layer.rank, layer.groups
    with _without_cudnn():
        backward = torch.ops.aten.convolution_backward
        _, dw, _ = backward(dy, x, like_w, None, *settings, [False, True, False])
    return (k[:, None], c), dw


def _spread(size: int, most: int) -> list[int]:
    """Evenly spaced indices along an axis, which always include both its ends."""
    count = max(min(most, size), 2)
    return sorted({i * (size - 1) // (count - 1) for i in range(count)})


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Spares the reference a search among cuDNN's float64 algorithms."""
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = True
