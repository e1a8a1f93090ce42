"""Plain float64 definitions to test against. They share no code with the library."""

import math
from functools import partial

import numpy as np

erfc = np.vectorize(math.erfc, otypes=[np.float64])

ACTIVATIONS = {
    None: lambda y: y,
    "relu": lambda y: np.maximum(y, 0),
    "gelu": lambda y: y * (erfc(-y / math.sqrt(2)) / 2),
    "silu": lambda y: y * np.exp(-np.logaddexp(0, -y)),
}


@np.errstate(all="ignore")
def _conv(
    x,
    w,
    bias=None,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    *,
    layout="NC",
    activation=None,
    residual=None,
):
    rank = np.ndim(w) - 2
    images, w = (_channels_first(array, layout, rank) for array in (x, w))
    padded, _, windows, outputs = _padded(images, w, stride, padding, dilation)
    n, (k, c), pixels = len(images), w.shape[:2], math.prod(outputs)
    y = np.zeros((n, groups, k // groups, pixels))
    for tap, window in windows.items():
        weights = w[..., *tap].reshape(groups, k // groups, c)
        y += weights @ padded[window].reshape(n, groups, c, pixels)
    y = _with_bias(y.reshape(n, k, *outputs), bias, layout)
    if residual is not None:
        y += np.asarray(residual, np.float64)
    return ACTIVATIONS[activation](y if np.ndim(x) == y.ndim else y[0])


@np.errstate(all="ignore")
def _grad_input(x_shape, w, dy, stride=1, padding=0, dilation=1, groups=1, *, layout="NC"):
    x, w, dy = (_channels_first(a, layout, np.ndim(w) - 2) for a in (np.zeros(x_shape), w, dy))
    padded, inside, windows, outputs = _padded(x, w, stride, padding, dilation, dy.shape[2:])
    n, (k, c) = len(dy), w.shape[:2]
    for tap, window in windows.items():
        weights = w[..., *tap].reshape(groups, k // groups, c)
        terms = weights.mT @ dy.reshape(n, groups, k // groups, math.prod(outputs))
        padded[window] += terms.reshape(n, groups * c, *outputs)
    return _in_layout(padded[inside], layout).reshape(x_shape)


@np.errstate(all="ignore")
def _grad_weight(x, w_shape, dy, stride=1, padding=0, dilation=1, groups=1, *, layout="NC"):
    x, dw, dy = (_channels_first(a, layout, len(w_shape) - 2) for a in (x, np.zeros(w_shape), dy))
    padded, _, windows, outputs = _padded(x, dw, stride, padding, dilation)
    n, (k, c), pixels = len(dy), dw.shape[:2], math.prod(outputs)
    for tap, window in windows.items():
        under = padded[window].reshape(n, groups, c, pixels)
        terms = dy.reshape(n, groups, k // groups, pixels) @ under.mT
        dw[..., *tap] = terms.sum(0).reshape(k, c)
    return _in_layout(dw, layout)


def _grad_bias(rank, dy, *, layout="NC"):
    return _channels_first(dy, layout, rank).sum((0, *range(2, rank + 2)))


@np.errstate(all="ignore")
def _conv_transpose(
    x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1, *, layout="NC"
):
    """Each pixel adds a filter to a canvas, from which the result is cut."""
    rank = np.ndim(w) - 2
    images, w = (_channels_first(array, layout, rank) for array in (x, w))
    settings = (_each_axis(value, rank) for value in (stride, dilation, padding, output_padding))
    canvas, kept = [], []
    for size, taps, step, gap, pad, extra in zip(
        images.shape[2:], w.shape[2:], *settings, strict=True
    ):
        span = (taps - 1) * gap + 1
        before, after = _sides(pad, size * step, span, step)
        full = (size - 1) * step + span
        end = extra + (before + size * step if pad == "same" else full - after)
        canvas.append(max(full, end))
        kept.append(slice(before, end))
    shape = len(images), groups * w.shape[1], *canvas
    y = _grad_input(shape, w, images, stride, 0, dilation, groups)[..., *kept]
    y = _with_bias(y, bias, layout)
    return y if np.ndim(x) == y.ndim else y[0]


# What the library's functions of these names should give. The filters tell the rank.
conv1d = conv2d = conv3d = _conv
conv1d_grad_input = conv2d_grad_input = conv3d_grad_input = _grad_input
conv1d_grad_weight = conv2d_grad_weight = conv3d_grad_weight = _grad_weight
conv1d_grad_bias, conv2d_grad_bias, conv3d_grad_bias = (partial(_grad_bias, n) for n in (1, 2, 3))
conv_transpose1d = conv_transpose2d = conv_transpose3d = _conv_transpose


def _padded(x, w, stride, padding, dilation, outputs=None):
    """The padded images, where the images are in them, each tap's pixels, and the outputs."""
    sizes, taps = x.shape[2:], w.shape[2:]
    stride, padding, dilation = (_each_axis(v, len(taps)) for v in (stride, padding, dilation))
    spans = [(n - 1) * step + 1 for n, step in zip(taps, dilation, strict=True)]
    sides = [*map(_sides, padding, sizes, spans, stride)]
    padded = np.pad(x, [(0, 0), (0, 0), *sides])
    inside = (slice(first, first + n) for (first, _), n in zip(sides, sizes, strict=True))
    outputs = outputs or (np.subtract(padded.shape[2:], spans) // stride + 1).tolist()

    def under(tap, gap, step, count):
        return slice(tap * gap, tap * gap + count * step, step)

    windows = {tap: (..., *map(under, tap, dilation, stride, outputs)) for tap in np.ndindex(*taps)}
    return padded, (..., *inside), windows, outputs


def _sides(padding, size, span, stride):
    """The padding before and after one axis."""
    if padding == "same":
        total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        return total // 2, total - total // 2
    if isinstance(padding, str):
        return {"valid": (0, 0), "full": (span - 1, span - 1)}[padding]
    return _each_axis(padding, 2)


def _each_axis(value, rank):
    """A pair for one axis is the padding on its two sides."""
    if isinstance(value, tuple | list) and len(value) == rank:
        return tuple(value)
    return (value,) * rank


def _channels_first(array, layout, rank):
    """In float64, and with a batch axis."""
    array = np.asarray(array, np.float64)
    array = array if array.ndim == rank + 2 else array[None]
    return np.moveaxis(array, -1, 1) if layout[1] != "C" else array


def _in_layout(array, layout):
    return np.moveaxis(array, 1, -1) if layout[1] != "C" else array


def _with_bias(y, bias, layout):
    if bias is not None:
        y = y + np.asarray(bias, np.float64).reshape(len(bias), *[1] * (y.ndim - 2))
    return _in_layout(y, layout)
