"""Cases with enough channels and filters for the tensor cores. Each is made when it is called."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

import convkern as ck
from tests import promise
from tests.cases import expected_of, make_case, normal
from tests.guarded import Placement
from tests.hard_cases import CHANNELS_LAST, conv2d, matmul, non_finite

TRANSPOSED = Placement(order=(1, 0))


def fused(x, w, dtype=np.float32, placements=None, output="out", **settings):
    """A convolution with a bias and a residual."""
    shape = expected_of(ck.conv2d, normal(0, np.float64, x=x, w=w), settings).shape
    arrays = normal(0, dtype, x=x, w=w, bias=w[:1], residual=shape)
    return make_case(ck.conv2d, arrays, placements, output=output, **settings)


def _sgemm(a, b, c, **settings):
    return make_case(ck.sgemm, normal(0, a=a, b=b, c=c), alpha=-0.75, beta=2.5, **settings)


def _nhwc(make, x, w, dtype=np.float32, **settings):
    return partial(make, x, w, dtype, layout="NHWC", **settings)


WIDE_MID_TILE = {
    "3x3 in bfloat16, NHWC, fused": _nhwc(
        fused, (3, 11, 13, 72), (136, 3, 3, 72), bfloat16, padding=1, activation="relu"
    ),
    "3x3 in float16, NCHW": partial(conv2d, (3, 40, 11, 13), (75, 40, 3, 3), np.float16, padding=1),
    "3x3 under auto, NHWC, fused": _nhwc(
        fused, (3, 11, 13, 72), (88, 3, 3, 72), padding=1, activation="gelu"
    ),
    "3x3 under tf32, NHWC": _nhwc(
        conv2d, (3, 11, 13, 20), (24, 3, 3, 20), padding=1, precision="tf32"
    ),
    "1x1 in bfloat16, NCHW, fused": partial(
        fused, (3, 136, 12, 14), (72, 136, 1, 1), bfloat16, activation="silu"
    ),
    "1x1 under auto, NCHW": partial(conv2d, (3, 136, 12, 14), (72, 136, 1, 1)),
    "groups and stride in float16, NHWC": _nhwc(
        conv2d, (3, 21, 19, 64), (80, 3, 3, 32), np.float16, stride=2, padding="same", groups=2
    ),
    "groups and dilation under tf32, NCHW, fused": partial(
        fused, (2, 60, 15, 14), (57, 20, 3, 2), padding=2, dilation=2, groups=3, precision="tf32"
    ),
    "stem in bfloat16": partial(
        conv2d, (2, 3, 37, 41), (40, 3, 7, 7), bfloat16, stride=2, padding=3
    ),
    "batched product in float16": partial(matmul, (2, 200, 328), (2, 328, 72), np.float16),
    "product in bfloat16, both transposed": partial(
        matmul, (264, 152), (152, 136), bfloat16, dict.fromkeys("ab", TRANSPOSED)
    ),
    "sgemm under auto, a transposed": partial(
        _sgemm, (152, 264), (152, 72), (264, 72), trans_a=True, precision="auto"
    ),
    "sgemm under tf32, b transposed": partial(
        _sgemm, (264, 88), (24, 88), (264, 24), trans_b=True, precision="tf32"
    ),
}
"""Rows, columns and depth all end in the middle of a tile."""

MANY_TILES = {
    "hundreds of tiles in bfloat16": _nhwc(
        fused, (9, 93, 95, 24), (40, 3, 3, 24), bfloat16, padding=1, activation="relu"
    ),
    "hundreds of tiles of a narrow 1x1 layer": _nhwc(
        fused, (7, 71, 73, 144), (24, 1, 1, 144), np.float16
    ),
    "hundreds of tiles under auto": partial(matmul, (2312, 72), (72, 2568), precision="auto"),
}
"""Several for each multiprocessor, and ragged too."""


def _non_finite_product(dtype, **settings):
    arrays = normal(0, dtype, a=(136, 72), b=(72, 40))
    arrays["a"][-1, -1], arrays["a"][64, 0], arrays["b"][0, 0] = np.nan, -np.inf, np.inf
    return make_case(ck.matmul, arrays, **settings)


WIDE_NON_FINITE = {
    "non-finite in bfloat16": _nhwc(non_finite, (3, 9, 9, 40), (24, 3, 3, 40), bfloat16, padding=1),
    "non-finite under auto": partial(non_finite, (3, 40, 9, 9), (24, 40, 3, 3), padding=1),
    "non-finite in groups under tf32": _nhwc(
        non_finite, (3, 9, 9, 48), (32, 3, 3, 24), padding=1, groups=2, precision="tf32"
    ),
    "non-finite in groups in float16": _nhwc(
        non_finite, (3, 9, 9, 48), (32, 3, 3, 24), np.float16, stride=2, padding=1, groups=2
    ),
    "non-finite in a 1x1 layer": partial(non_finite, (3, 24, 8, 9), (24, 24, 1, 1), np.float16),
    "non-finite in a bfloat16 product": partial(_non_finite_product, bfloat16),
    "non-finite in a product under auto": partial(
        _non_finite_product, np.float32, precision="auto"
    ),
}

_X, _W = (2, 32, 12, 12), (24, 32, 5, 5)


def _non_negative():
    """An output's tolerance is a share of the output itself, so none may be negative."""
    x = np.maximum(normal(0, x=_X)["x"] - 3, 0) * 1000
    return make_case(ck.conv2d, {"x": x, "w": np.ones(_W, np.float32)}, padding=2)


def _integers():
    rng = np.random.default_rng(0)
    x, w = rng.integers(-2048, 2049, _X), rng.integers(-10, 11, _W)
    w[0] = 0
    w[0, 0, 1, :3] = 2047, -2048, 2045
    return make_case(ck.conv2d, {"x": np.float32(x), "w": np.float32(w)}, padding=2, exact=True)


def _fallback_in_place():
    """The epilogue must be applied once, whichever pipe a sum has come from."""
    arrays = promise.convolution(promise.SHUFFLED).arrays
    arrays |= normal(0, bias=(32,), residual=(4, 32, 7, 8))
    return make_case(ck.conv2d, arrays, output="residual", padding=1, activation="relu")


def _placed(placement):
    placements = dict.fromkeys(("x", "w", "residual", "out"), placement)
    return _nhwc(fused, (2, 8, 8, 32), (32, 3, 3, 32), np.float16, placements=placements, padding=1)


WIDE_HARD_CASES = {
    "wide and non-negative": _non_negative,
    "wide integers up to 2048": _integers,
    "fallback with the residual in place": _fallback_in_place,
    "wide and misaligned": _placed(Placement(shift=1)),
    "wide and reversed": _placed(Placement(steps=(-1, -1, -1, 1))),
    "wide with gaps": _placed(Placement(steps=(1, 2, 1, 1), margin=8)),
    "wide and broadcast": _nhwc(
        conv2d, (3, 8, 8, 32), (32, 3, 3, 32), bfloat16, placements={"x": Placement(repeated=0)}
    ),
    "wide with only w channels-last": partial(
        conv2d, (2, 32, 9, 9), (32, 32, 3, 3), bfloat16, {"w": CHANNELS_LAST}
    ),
    "wide with padding wider than the filter": _nhwc(
        conv2d, (2, 3, 3, 32), (16, 2, 2, 32), bfloat16, padding=5
    ),
    "wide with padding and dilation past 256": _nhwc(
        conv2d, (1, 3, 300, 16), (16, 1, 3, 16), bfloat16, padding=(0, 260), dilation=(1, 270)
    ),
    "wide with a stride past 8": _nhwc(
        conv2d, (2, 40, 40, 16), (16, 3, 3, 16), np.float16, stride=(9, 17), padding=1
    ),
    "wide with a filter over 128 wide": _nhwc(
        conv2d, (1, 2, 160, 16), (16, 1, 141, 16), np.float16, padding=(0, 7)
    ),
}

PLAIN = {
    "layer under auto": partial(conv2d, (4, 64, 14, 14), (64, 64, 3, 3), padding=1),
    "layer in bfloat16": _nhwc(conv2d, (4, 14, 14, 64), (64, 3, 3, 64), bfloat16, padding=1),
    "product in float16": partial(matmul, (384, 384), (384, 384), np.float16),
}
"""For tests of behaviour, which share their kernels. A result has the first input's shape."""
