"""The convolutions and correlations of `scipy.signal`, for CuPy and NumPy arrays."""

import warnings
from dataclasses import replace
from typing import Any

from convkern.ops.filter import call, fft, signal
from convkern.ops.filter.signal import Request
from convkern.runtime.libraries import Array

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d"]
__getattr__ = call.missing_names("signal")

_METHODS = "auto", "direct", "fft"


def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """The convolution of two arrays of one rank, in the type that NumPy promotes theirs to.

    Args:
        mode: "full" gives each overlap of the two, "same" the middle of that in the shape of
            `in1`, and "valid" the overlaps in which one array lies wholly within the other.
        method: "direct" sums, "fft" transforms, and "auto" does whichever is faster. A transform
            spreads a NaN over the whole result. "auto" always sums integers, which is exact, and
            NumPy arrays that are not all finite.
    """
    return _by_method(in1, in2, Request(mode, convolves=True), method)


def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """The cross-correlation: `convolve` with `in2` reversed and conjugated."""
    return _by_method(in1, in2, Request(mode, convolves=False), method)


def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """The convolution of two matrices, as a direct sum. `mode` is that of `convolve`.

    Args:
        boundary: What lies beyond the edges of `in1`: `fillvalue` under "fill", the opposite
            edge under "wrap", and the mirror image under "symm".
    """
    return _with_boundary(in1, in2, Request(mode, convolves=True), boundary, fillvalue)


def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """The cross-correlation of two matrices, with the arguments of `convolve2d`."""
    return _with_boundary(in1, in2, Request(mode, convolves=False), boundary, fillvalue)


def _by_method(in1: Array, in2: Array, request: Request, method: str) -> Array:
    in1, in2 = _checked(in1, in2, request)
    _check_choice("method", method, _METHODS)
    if not in1.ndim:
        return in1 * (in2.conj() if in2.dtype.kind == "c" and not request.convolves else in2)
    direct = signal.direct(in1, in2, request)
    if method == "fft" and fft.would_spread(in1, in2):
        message = 'the FFT spreads a NaN or an infinity, which method="direct" would not'
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    may_turn = method == "auto" and fft.is_faster(direct) and not fft.would_spread(in1, in2)
    if method == "fft" or may_turn:
        return fft.convolve(in1, in2, request)
    return call.run(direct)


def _with_boundary(in1: Array, in2: Array, request: Request, boundary: str, fill: Any) -> Array:
    in1, in2 = _checked(in1, in2, request)
    _check_choice("boundary", boundary, (*signal.BOUNDARIES,))
    if in1.ndim != 2:
        raise ValueError(f"in1 and in2 must have 2 axes, not shapes {in1.shape} and {in2.shape}")
    request = replace(request, boundary=signal.BOUNDARIES[boundary])
    return call.run(signal.direct(in1, in2, request, None if request.boundary else fill))


def _checked(in1: Array, in2: Array, request: Request) -> tuple[Array, Array]:
    in1, in2 = call.as_arrays("signal", in1=in1, in2=in2)
    _check_choice("mode", request.mode, signal.MODES)
    if in1.ndim != in2.ndim or not (in1.size and in2.size):
        raise ValueError(
            f"in1 and in2 must have one rank and not be empty, not {in1.shape} and {in2.shape}"
        )
    return in1, in2


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
