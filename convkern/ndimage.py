"""The linear filters of `scipy.ndimage`, for CuPy and NumPy arrays.

All are direct sums, so a NaN reaches only the results whose windows hold it.
"""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from convkern.ops.filter import call, gaussian, ndimage
from convkern.ops.filter.gaussian import Gaussian
from convkern.runtime.libraries import Array

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
]
__getattr__ = call.missing_names("ndimage")

_LEAST_SIGMA = 1e-15


def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """Each element's neighbourhood, weighted and summed. A weight of zero is left out.

    Args:
        weights: They have an axis for each of `axes`. Complex ones are conjugated.
        output: An array for the result, which may be `input`, or its dtype. By default that is the
            dtype of `input`. An integer result is truncated.
        mode: What lies beyond the edges: "reflect", "mirror", "nearest", "wrap" or "constant".
        cval: The value beyond the edges under "constant".
        origin: How far the filter's centre lies past its middle, for all axes or for each.
        axes: The axes to filter along, by default all.
    """
    return _over_axes(input, weights, output, mode, cval, origin, axes, convolves=False)


def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """`correlate` with the weights reversed, and not conjugated."""
    return _over_axes(input, weights, output, mode, cval, origin, axes, convolves=True)


def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """`correlate` along one axis. A weight of zero counts like any other."""
    return _along_axis(input, weights, axis, output, mode, cval, origin, convolves=False)


def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """`correlate1d` with the weights reversed, and not conjugated."""
    return _along_axis(input, weights, axis, output, mode, cval, origin, convolves=True)


def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    """`gaussian_filter1d` along each of `axes` in turn, but for those whose sigma is 0.

    `sigma`, `order`, `mode` and `radius` are each one value, or one for each of the axes.
    """
    (x,) = call.as_arrays("ndimage", input=input)
    axes = ndimage.axes_of(axes, x.ndim)
    given = dict(sigma=sigma, order=order, radius=radius, mode=mode)
    settings = (ndimage.for_each_axis(name, value, axes) for name, value in given.items())
    passes = [
        (Gaussian.of(sigma, order, truncate, radius), ndimage.line_along(axis, mode))
        for axis, sigma, order, radius, mode in zip(axes, *settings, strict=True)
        if sigma > _LEAST_SIGMA
    ]
    return gaussian.smooth(x, passes, ndimage.output_for(output, x, x.dtype.kind == "c"), cval)


def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """The convolution along one axis with a Gaussian, or with its derivative of an `order`.

    The filter reaches `radius` elements to either side, or by default `truncate` times `sigma`.
    """
    (x,) = call.as_arrays("ndimage", input=input)
    taps = Gaussian.of(sigma, order, truncate, radius).taps_beside(x)
    return _along_axis(x, taps, axis, output, mode, cval, origin=0, convolves=False)


def _over_axes(
    x: Array, w: Array, output: Any, mode: str, cval: Any, origin: Any, axes: Any, convolves: bool
) -> Array:
    x, w = call.as_arrays("ndimage", input=x, weights=w)
    output = ndimage.output_for(output, x, "c" in (x.dtype.kind, w.dtype.kind))
    return ndimage.apply(x, w, output, ndimage.window_over(x, axes, origin, mode, convolves), cval)


def _along_axis(
    x: Array, w: Array, axis: int, output: Any, mode: str, cval: Any, origin: int, convolves: bool
) -> Array:
    x, w = call.as_arrays("ndimage", input=x, weights=w)
    output = ndimage.output_for(output, x, "c" in (x.dtype.kind, w.dtype.kind))
    window = ndimage.line_along(normalize_axis_index(axis, x.ndim), mode, origin, convolves)
    return ndimage.apply(x, w, output, window, cval)
