"""`convkern.signal` and `convkern.ndimage` beside `cupyx.scipy`, and large one-channel layers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, product
from math import prod
from statistics import geometric_mean

import numpy as np

import convkern as ck
from bench.figures import Figure
from bench.rows import Row, WrongResultError
from bench.standalone import Standalone
from convkern import ndimage, signal
from convkern.profiler.arrays import rotation
from convkern.runtime import driver, timer
from convkern.runtime.libraries import Array, Shape

IMAGE, VOLUME, LINE = (4096, 4096), (256, 256, 256), (2**24,)
SIGNALS = {
    **{f"{n}x{n}": (IMAGE, n, "float32") for n in (3, 7, 15, 31, 63)},
    "15x15/float64": (IMAGE, 15, "float64"),
    "7x7/complex64": (IMAGE, 7, "complex64"),
    **{f"{n}x{n}x{n}": (VOLUME, n, "float32") for n in (3, 7, 15)},
    **{f"{n} taps": (LINE, n, "float32") for n in (101, 1025)},
}
"""Each has the array's shape, the filter's taps along an axis, and the type of both."""
TYPES = ("float32", "float32"), ("uint16", "float32"), ("uint16", "float64")
FRAMES = {f"{x} by {w}/{n}x{n}": (x, w, n) for (x, w), n in product(TYPES, (3, 7, 15))}
"""Each has the types of the image and of the weights, and the taps along an axis."""
LAYERS: dict[str, tuple[Shape, int]] = {f"{n}x{n}": (IMAGE, n) for n in (15, 31, 63, 129)}
LAYERS |= {f"{n} taps": (LINE, n) for n in (65, 257, 1025, 4097)}
TOLERANCES = {"float32": 2e-6, "complex64": 2e-6, "float64": 1e-14, "uint16": 0}
CORNER = 256
"""SciPy checks this many rows and columns of an `ndimage` result."""
MOST_PEER_TERMS = 2**32
"""With more, `cupyx`'s direct sum takes several times as long as its FFT, and is not timed."""
SIGMA = 2


def convolve(name: str) -> Row:
    from cupyx.scipy import signal as peer
    from cupyx.scipy.ndimage import convolve as quicker_sum

    shape, taps, dtype = SIGNALS[name]
    x, w = _normal(shape, dtype), _normal((taps,) * len(shape), dtype)
    error = _checked(signal.convolve(x, w, "same"), _convolved(x, w))
    peers = [partial(peer.convolve, mode="same", method=method) for method in ("fft", "direct")]
    peers.append(partial(quicker_sum, mode="constant"))
    peers = peers if x.size * w.size <= MOST_PEER_TERMS else peers[:1]
    ours = [partial(signal.convolve, mode="same", method=method) for method in ("auto", "fft")]
    timing, fft, *others = _measured([*ours, *peers], x, w)
    return Row(
        name,
        error=error,
        seconds=timing.seconds,
        spread=timing.spread,
        peer_seconds=min(each.seconds for each in others),
        others={"our FFT, us": fft.seconds * 1e6},
    )


def correlate(name: str) -> Row:
    import cupy
    from cupyx.scipy import ndimage as peer
    from scipy.ndimage import correlate as reference

    x_type, w_type, taps = FRAMES[name]
    x = (abs(_normal(IMAGE, "float32")) * 1000).astype(x_type)
    w = cupy.random.default_rng(1).random((taps, taps))
    w = (w / w.sum()).astype(w_type)
    expected = reference(x[: CORNER + taps, : CORNER + taps].get(), w.get())[:CORNER, :CORNER]
    result = ndimage.correlate(x, w)
    error = _checked(result[:CORNER, :CORNER].get(), expected)
    # The float32 sums of `cupyx` may be truncated to the next integer.
    _checked(result.astype("float32"), peer.correlate(x, w), 2e-3 if x_type == "uint16" else None)
    return _beside(name, error, _measured([ndimage.correlate, peer.correlate], x, w))


def gaussian(name: str) -> Row:
    from cupyx.scipy import ndimage as peer

    x = _normal(VOLUME, "float32")
    calls = [partial(each.gaussian_filter, sigma=SIGMA) for each in (ndimage, peer)]
    error = _checked(calls[0](x), calls[1](x.astype("float64")))
    return _beside(name, error, _measured(calls, x))


def one_channel(name: str) -> Row:
    shape, taps = LAYERS[name]
    x, w = (_normal((1, 1, *each), "float32") for each in (shape, (taps,) * len(shape)))
    function = ck.conv1d if len(shape) == 1 else ck.conv2d
    flipped = w[0, 0][(slice(None, None, -1),) * len(shape)]
    error = _checked(function(x, w, padding="same")[0, 0], _convolved(x[0, 0], flipped))
    (timing,) = _measured([partial(function, padding="same")], x, w)
    return Row(
        name,
        algorithm=str(ck.plan(function, x, w, padding="same").algorithm),
        error=error,
        seconds=timing.seconds,
        spread=timing.spread,
        tflops=2 * prod(shape) * w.size / timing.seconds / 1e12,
    )


def _normal(shape: Shape, dtype: str) -> Array:
    import cupy

    real, imaginary = cupy.random.default_rng(prod(shape)).standard_normal((2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def _convolved(x: Array, w: Array) -> Array:
    """The "same" convolution, by the FFT of `cupyx` in float64."""
    from cupyx.scipy.signal import fftconvolve

    return fftconvolve(*(a.astype(np.promote_types(a.dtype, "float64")) for a in (x, w)), "same")


def _checked(result: Array, expected: Array, tolerance: float | None = None) -> float:
    tolerance = tolerance or TOLERANCES[result.dtype.name]
    expected = expected.astype(np.promote_types(expected.dtype, "float64"))
    error = float((abs(result - expected) ** 2).sum() / (abs(expected) ** 2).sum()) ** 0.5
    if not error <= tolerance:
        raise WrongResultError(f"error {error:.1e}, over {tolerance:.0e}")
    return float(error)


def _measured(calls: Sequence[Callable[..., Array]], *arrays: Array) -> list[timer.Timing]:
    import cupy

    device = driver.device(0)
    turns = cycle(rotation(arrays, device.attribute("L2_CACHE_SIZE")))
    timed = [partial(lambda call: call(*next(turns)), each) for each in calls]
    return timer.measure(timed, device, cupy.cuda.get_current_stream().ptr)


def _beside(name: str, error: float, timings: Sequence[timer.Timing]) -> Row:
    ours, peer = timings
    return Row(
        name, error=error, seconds=ours.seconds, spread=ours.spread, peer_seconds=peer.seconds
    )


def _against_cupyx(names: Sequence[str], prefix: str = "") -> list[Figure]:
    return [
        Figure(f"{prefix}against cupyx, geometric mean", geometric_mean, "ratio", names),
        Figure(f"{prefix}against cupyx, least", min, "ratio", names),
    ]


_BY_TYPES = [
    figure
    for types in map(" by ".join, TYPES)
    for figure in _against_cupyx([name for name in FRAMES if name.startswith(types)], f"{types}, ")
]

EXPERIMENTS = [
    Standalone("signal", dict.fromkeys(SIGNALS, convolve), _against_cupyx([*SIGNALS])),
    Standalone("ndimage", dict.fromkeys(FRAMES, correlate), _BY_TYPES),
    Standalone("gaussian", {"256^3": gaussian}, [Figure("against cupyx", min, "ratio", ["256^3"])]),
    Standalone(
        "one-channel",
        dict.fromkeys(LAYERS, one_channel),
        [Figure("TFLOP/s, least", min, "tflops", [*LAYERS])],
    ),
]
