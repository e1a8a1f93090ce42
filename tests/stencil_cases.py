"""Convolutions with large filters and few of them in a group."""

import numpy as np

import convkern as ck
from tests.candidates import candidates_for, family_of
from tests.filter_cases import array


def _call(function, dtype="float32", **arguments):
    names = [name for name in ("x", "w", "dy", "bias", "residual") if name in arguments]
    return function, arguments | {n: array(i, arguments[n], dtype) for i, n in enumerate(names)}


def _statistics(y, scale):
    return y * scale, y.mean((0, 2, 3)), y.var((0, 2, 3))


CALLS = {
    "an image": lambda: _call(ck.conv2d, x=(2, 1, 45, 72), w=(1, 1, 19, 35), padding="same"),
    "a signal": lambda: _call(ck.conv1d, x=(2, 1, 2000), w=(1, 1, 601), padding=((600, 0),)),
    "a volume": lambda: _call(ck.conv3d, x=(1, 1, 6, 20, 24), w=(2, 1, 3, 5, 5), padding=2),
    "depthwise, with an epilogue": lambda: _call(
        ck.conv2d,
        x=(2, 3, 30, 37),
        w=(3, 1, 9, 9),
        bias=(3,),
        residual=(2, 3, 30, 37),
        padding=4,
        groups=3,
        activation="relu",
    ),
    "channels last": lambda: _call(
        ck.conv2d, "float16", x=(1, 20, 36, 4), w=(2, 8, 9, 2), padding=3, groups=2, layout="NHWC"
    ),
    "an input gradient": lambda: _call(
        ck.conv2d_grad_input,
        "float64",
        x_shape=(2, 1, 30, 40),
        w=(2, 1, 10, 13),
        dy=(2, 2, 27, 34),
        padding=3,
    ),
    "transposed, with a stride": lambda: _call(
        ck.conv_transpose1d, x=(1, 1, 300), w=(1, 1, 200), stride=3
    ),
    "statistics": lambda: _call(
        ck.conv2d,
        x=(2, 2, 21, 40),
        w=(2, 1, 9, 9),
        padding=4,
        groups=2,
        epilogue=_statistics,
        operands=(2.0,),
    ),
}


def stencils(target, function, arguments):
    every = candidates_for(target, function, **arguments)
    return [each for each in every if family_of(each) == "StencilConv"]


def check(results, function, arguments):
    """The judge is the CPU path, which sums in float64."""
    expected = function(**arguments)
    pairs = zip(
        *(each if isinstance(each, tuple) else [each] for each in (results, expected)), strict=True
    )
    for result, wanted in pairs:
        tolerance = {2: 1e-3, 4: 1e-6, 8: 1e-14}[wanted.dtype.itemsize]
        result, wanted = result.astype("float64"), wanted.astype("float64")
        assert np.linalg.norm(result - wanted) <= tolerance * np.linalg.norm(wanted)
