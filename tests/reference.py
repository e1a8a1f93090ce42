"""Plain float64 definitions to test against. They share no code with the library."""

import math

import numpy as np

erfc = np.vectorize(math.erfc, otypes=[np.float64])

ACTIVATIONS = {
    None: lambda y: y,
    "relu": lambda y: np.maximum(y, 0),
    "gelu": lambda y: y * (erfc(-y / math.sqrt(2)) / 2),
    "silu": lambda y: y * np.exp(-np.logaddexp(0, -y)),
}


@np.errstate(all="ignore")
def conv2d(
    x,
    w,
    bias=None,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    *,
    layout="NCHW",
    activation=None,
    residual=None,
):
    """What `convkern.conv2d` should give for these arguments, in float64."""
    x, w = np.asarray(x, np.float64), np.asarray(w, np.float64)
    images = x if x.ndim == 4 else x[None]
    if layout == "NHWC":
        images, w = np.moveaxis(images, 3, 1), np.moveaxis(w, 3, 1)
    y = _correlate(images, w, _pair(stride), padding, _pair(dilation), groups)
    if bias is not None:
        y += np.asarray(bias, np.float64)[:, None, None]
    if layout == "NHWC":
        y = np.moveaxis(y, 1, 3)
    if residual is not None:
        y += np.asarray(residual, np.float64)
    return ACTIVATIONS[activation](y if x.ndim == 4 else y[0])


def _correlate(x, w, stride, padding, dilation, groups):
    (images, _, *sizes), (filters, channels, *taps) = x.shape, w.shape
    spans = [(n - 1) * step + 1 for n, step in zip(taps, dilation, strict=True)]
    x = np.pad(x, [(0, 0), (0, 0), *map(_sides, _pair(padding), sizes, spans, stride)])
    p, q = ((x.shape[2 + i] - spans[i]) // stride[i] + 1 for i in range(2))
    y = np.zeros((images, groups, filters // groups, p * q))
    for r, s in np.ndindex(*taps):
        pixels = x[:, :, r * dilation[0] :: stride[0], s * dilation[1] :: stride[1]][:, :, :p, :q]
        weights = w[:, :, r, s].reshape(groups, filters // groups, channels)
        y += weights @ pixels.reshape(images, groups, channels, p * q)
    return y.reshape(images, filters, p, q)


def _sides(padding, size, span, stride):
    """The padding before and after one axis."""
    if padding == "same":
        total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        return total // 2, total - total // 2
    if isinstance(padding, str):
        return _pair({"valid": 0, "full": span - 1}[padding])
    return _pair(padding)


def _pair(value):
    return tuple(value) if isinstance(value, tuple | list) else (value, value)
