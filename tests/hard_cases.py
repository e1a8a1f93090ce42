"""Small cases of the kinds that have broken other libraries. Each is made when it is called."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

import convkern as ck
from tests.cases import make_case, normal
from tests.guarded import Placement

CHANNELS_LAST = Placement(order=(0, 2, 3, 1))


def conv2d(x, w, dtype=np.float32, placements=None, **settings):
    return make_case(ck.conv2d, normal(0, dtype, x=x, w=w), placements, **settings)


def matmul(a, b, dtype=np.float32, placements=None, **settings):
    return make_case(ck.matmul, normal(0, dtype, a=a, b=b), placements, **settings)


def _all_placed(placement, function=ck.conv2d):
    """Round sizes, so that only the placement stands in the way of vectors."""
    shapes = {"a": (64, 32), "b": (32, 64)}
    if function is ck.conv2d:
        shapes = {"x": (2, 8, 8, 8), "w": (16, 8, 1, 1), "residual": (2, 16, 8, 8)}
    return make_case(function, normal(0, **shapes), dict.fromkeys([*shapes, "out"], placement))


def _no_channels():
    arrays = normal(0, x=(2, 0, 5, 5), w=(6, 0, 3, 3), bias=(6,))
    return make_case(ck.conv2d, arrays, padding=1, exact=True)


def _residual_in_place():
    arrays = normal(0, x=(2, 24, 9, 9), w=(40, 24, 3, 3), residual=(2, 40, 9, 9))
    return make_case(ck.conv2d, arrays, output="residual", padding=1, activation="relu")


def _c_in_place():
    arrays = normal(0, a=(70, 300), b=(300, 132), c=(70, 132))
    return make_case(ck.sgemm, arrays, output="c", alpha=2.0, beta=-0.5)


def _nan_in_unread_c():
    arrays = normal(0, a=(33, 20), b=(20, 40)) | {"c": np.full((33, 40), np.nan, np.float32)}
    return make_case(ck.sgemm, arrays, alpha=2.0, beta=0.0)


def _no_depth():
    return make_case(ck.sgemm, normal(0, a=(33, 0), b=(0, 40), c=(33, 40)), beta=0.5, exact=True)


GEOMETRIES = {
    "channels that fit no vector": partial(
        conv2d, (2, 7, 7, 90), (45, 2, 2, 90), np.float16, stride=2, padding=1, layout="NHWC"
    ),
    "misaligned convolution": partial(_all_placed, Placement(shift=1)),
    "misaligned product": partial(_all_placed, Placement(shift=1), ck.matmul),
    "reversed": partial(_all_placed, Placement(steps=(-1, -1, -1, -1))),
    "sliced": partial(_all_placed, Placement(steps=(1, 2, 1, 2))),
    "broadcast": partial(
        conv2d,
        (3, 8, 8, 8),
        (16, 8, 3, 3),
        placements={"x": Placement(repeated=3), "w": Placement(repeated=1)},
    ),
    "one channel": partial(conv2d, (2, 1, 9, 9), (8, 1, 3, 3), placements={"x": CHANNELS_LAST}),
    "one pixel": partial(conv2d, (5, 16, 1, 1), (8, 16, 3, 3), padding=1),
    "only w channels-last": partial(
        conv2d, (2, 8, 9, 9), (16, 8, 3, 3), placements={"w": CHANNELS_LAST}
    ),
    "depthwise": partial(conv2d, (2, 6, 9, 9), (6, 1, 5, 5), bfloat16, padding=2, groups=6),
    "empty batch": partial(conv2d, (0, 4, 8, 8), (8, 4, 3, 3)),
    "no rows but padding": partial(conv2d, (2, 8, 0, 5), (4, 8, 1, 1), padding=1),
    "no channels": _no_channels,
    "padding wider than the filter": partial(conv2d, (2, 4, 3, 3), (8, 4, 2, 2), padding=5),
    "padding and dilation past 256": partial(
        conv2d, (1, 8, 3, 300), (8, 8, 1, 3), padding=(0, 260), dilation=(1, 270)
    ),
    "stride past 8": partial(conv2d, (2, 8, 40, 40), (8, 8, 3, 3), stride=(9, 17), padding=1),
    "filter over 100 wide": partial(conv2d, (1, 2, 4, 140), (5, 2, 2, 111), padding=(0, 7)),
    "residual in place": _residual_in_place,
    "c in place": _c_in_place,
    "NaN in c under beta=0": _nan_in_unread_c,
    "k=0": _no_depth,
    "k=0 with no c": partial(matmul, (2, 5, 0), (0, 7), np.float16, exact=True),
    "no rows": partial(matmul, (0, 5), (5, 7)),
}


def non_finite(x, w, dtype=np.float32, **settings):
    """One NaN in the middle, and infinities at the two ends, where ragged tiles read."""
    arrays = normal(0, dtype, x=x, w=w)
    arrays["x"][tuple(size // 2 for size in x)] = np.nan
    arrays["x"].flat[[0, -1]] = np.inf, -np.inf
    return make_case(ck.conv2d, arrays, **settings)


def _non_finite_product():
    arrays = normal(0, a=(2, 35, 21), b=(2, 21, 37))
    arrays["a"][0, -1, -1], arrays["b"][1, 0, 0] = np.nan, np.inf
    return make_case(ck.matmul, arrays)


NON_FINITE = {
    "non-finite in a dense layer": partial(non_finite, (3, 19, 9, 9), (20, 19, 3, 3), padding=1),
    "non-finite in a stem": partial(
        non_finite, (3, 21, 21, 3), (16, 7, 7, 3), np.float16, stride=2, padding=3, layout="NHWC"
    ),
    "non-finite in small groups": partial(
        non_finite, (3, 12, 9, 9), (8, 3, 3, 3), padding=1, groups=4, activation="silu"
    ),
    "non-finite in a product": _non_finite_product,
}


def _non_negative():
    """An output's tolerance is a share of the output itself, so none may be negative."""
    x = np.maximum(normal(0, x=(2, 3, 20, 20))["x"] - 2, 0) * 1000
    return make_case(ck.conv2d, {"x": x, "w": np.ones((4, 3, 5, 5), np.float32)}, padding=2)


def _integers():
    rng = np.random.default_rng(0)
    x, w = rng.integers(-2048, 2049, (2, 8, 10, 10)), rng.integers(-100, 101, (12, 8, 3, 3))
    w[0] = 0
    w[0, 0, 1] = 2047, -2048, 2045
    arrays = {"x": np.float32(x), "w": np.float32(w)}
    return make_case(ck.conv2d, arrays, padding=1, exact=True)


def _identity(scale):
    b = np.arange(46 * 46, dtype=np.float32).reshape(46, 46) * np.float32(scale)
    return make_case(ck.matmul, {"a": np.eye(46, dtype=np.float32), "b": b}, exact=True)


def _many_ones():
    ones = {"x": np.ones((1, 1, 40, 40), bfloat16), "w": np.ones((1, 1, 40, 40), bfloat16)}
    return make_case(ck.conv2d, ones, exact=True)


EXACT = {
    "non-negative input and filter": _non_negative,
    "integers up to 2048": _integers,
    "identity": partial(_identity, 1),
    "identity keeps every bit": partial(_identity, np.pi),
    "identity keeps denormals": partial(_identity, 2.0**-149),
    "1600 ones in bfloat16": _many_ones,
}

HARD_CASES = GEOMETRIES | NON_FINITE | EXACT

MID_TILE = {
    "3x3": partial(conv2d, (3, 37, 11, 13), (139, 37, 3, 3), padding=1),
    "1x1 in bfloat16": partial(conv2d, (3, 12, 12, 136), (72, 1, 1, 136), bfloat16, layout="NHWC"),
    "product": partial(matmul, (268, 148), (148, 140)),
}
"""Rows, columns and depth all end in the middle of a tile. They are for trying every candidate."""
