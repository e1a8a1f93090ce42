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


@np.errstate(all="ignore")
def conv2d_grad_input(x_shape, w, dy, stride=1, padding=0, dilation=1, groups=1, *, layout="NCHW"):
    x, w, dy = (_as_nchw(array, layout) for array in (np.zeros(x_shape), w, dy))
    padded, inside, windows = _padded(x, w, dy, stride, padding, dilation)
    (n, _, p, q), (k, c) = dy.shape, w.shape[:2]
    for (r, s), window in windows.items():
        weights = w[:, :, r, s].reshape(groups, k // groups, c)
        terms = weights.mT @ dy.reshape(n, groups, k // groups, p * q)
        padded[window] += terms.reshape(n, groups * c, p, q)
    return _from_nchw(padded[inside], layout).reshape(x_shape)


@np.errstate(all="ignore")
def conv2d_grad_weight(x, w_shape, dy, stride=1, padding=0, dilation=1, groups=1, *, layout="NCHW"):
    x, dw, dy = (_as_nchw(array, layout) for array in (x, np.zeros(w_shape), dy))
    padded, _, windows = _padded(x, dw, dy, stride, padding, dilation)
    (n, _, p, q), (k, c) = dy.shape, dw.shape[:2]
    for (r, s), window in windows.items():
        pixels = padded[window].reshape(n, groups, c, p * q)
        dw[:, :, r, s] = (
            (dy.reshape(n, groups, k // groups, p * q) @ pixels.mT).sum(0).reshape(k, c)
        )
    return _from_nchw(dw, layout)


def conv2d_grad_bias(dy, *, layout="NCHW"):
    return _as_nchw(dy, layout).sum((0, 2, 3))


@np.errstate(all="ignore")
def conv_transpose2d(
    x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1, *, layout="NCHW"
):
    """Each pixel adds a filter to a canvas, from which the result is cut."""
    images, w = _as_nchw(x, layout), _as_nchw(w, layout)
    steps = zip(images.shape[2:], w.shape[2:], _pair(stride), _pair(dilation), strict=True)
    canvas, kept = [], []
    for (size, taps, step, gap), pad, extra in zip(
        steps, _pair(padding), _pair(output_padding), strict=True
    ):
        span = (taps - 1) * gap + 1
        before, after = _sides(pad, size * step, span, step)
        full = (size - 1) * step + span
        end = extra + (before + size * step if pad == "same" else full - after)
        canvas.append(max(full, end))
        kept.append(slice(before, end))
    shape = len(images), groups * w.shape[1], *canvas
    y = conv2d_grad_input(shape, w, images, stride, 0, dilation, groups)[..., *kept]
    y = _from_nchw(y if bias is None else y + np.float64(bias)[:, None, None], layout)
    return y if np.ndim(x) == 4 else y[0]


def _padded(x, w, y, stride, padding, dilation):
    """The padded images, where the images are in them, and the pixels under each tap."""
    stride, dilation = _pair(stride), _pair(dilation)
    spans = [(n - 1) * step + 1 for n, step in zip(w.shape[2:], dilation, strict=True)]
    sides = [*map(_sides, _pair(padding), x.shape[2:], spans, stride)]
    inside = (slice(first, first + n) for (first, _), n in zip(sides, x.shape[2:], strict=True))

    def under(tap, gap, step, outputs):
        return slice(tap * gap, tap * gap + outputs * step, step)

    taps = np.ndindex(*w.shape[2:])
    windows = {tap: (..., *map(under, tap, dilation, stride, y.shape[2:])) for tap in taps}
    return np.pad(x, [(0, 0), (0, 0), *sides]), (..., *inside), windows


def _as_nchw(array, layout):
    array = np.asarray(array, np.float64)
    array = array if array.ndim == 4 else array[None]
    return np.moveaxis(array, 3, 1) if layout == "NHWC" else array


def _from_nchw(array, layout):
    return np.moveaxis(array, 1, 3) if layout == "NHWC" else array
