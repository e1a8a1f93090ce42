"""Cases with one and three spatial axes. Each is made when it is called."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from tests.cases import function_for, make_case, normal
from tests.gradient_cases import both, grad_bias, random_gradients, transposed
from tests.guarded import Placement
from tests.random_cases import convolution

RANKS = 1, 3
CHANNELS_LAST = Placement(order=(0, 2, 1))


def random_cases_of_a_rank(each):
    """So many of each function, as pairs of a seed and what takes that and a rank."""
    return [(convolution, seed) for seed in range(each)] + random_gradients(*[each] * 4)


def forward(x, w, dtype=np.float32, placements=None, **settings):
    arrays = normal(0, dtype, x=x, w=w, bias=w[:1])
    return make_case(function_for("conv{}d", w), arrays, placements, **settings)


def _each_direction(name, *args, **settings):
    return {name: partial(forward, *args, **settings), **both(name, *args, **settings)}


RANK_HARD_CASES = {
    "1x3x3 over a clip": partial(
        forward, (1, 16, 5, 9, 16), (16, 16, 1, 3, 3), bfloat16, padding=(0, 1, 1)
    ),
    **_each_direction(
        "causal depthwise",
        (3, 48, 40),
        (48, 1, 4),
        np.float16,
        {"x": CHANNELS_LAST, "dy": CHANNELS_LAST},
        padding=((3, 0),),
        groups=48,
    ),
    "causal depthwise, bias": partial(
        grad_bias, (3, 48, 40), np.float16, {"dy": CHANNELS_LAST}, rank=1
    ),
    **_each_direction("depthwise 3x3x3", (2, 8, 5, 6, 9), (8, 1, 3, 3, 3), padding=1, groups=8),
    "transposed 2x2x2 at stride 2": partial(
        transposed, (2, 32, 3, 4, 8), (32, 16, 2, 2, 2), bfloat16, stride=2
    ),
    "transposed 2x2x2 at stride 2, in float32": partial(
        transposed, (2, 40, 3, 8, 9), (40, 20, 2, 2, 2), stride=2
    ),
    "inverse STFT": partial(transposed, (1, 1025, 5), (1025, 1, 2048), stride=512),
}

RANK_MID_TILE = {
    **_each_direction(
        "3x3x3 in bfloat16, NDHWC",
        (2, 4, 5, 7, 72),
        (40, 3, 3, 3, 72),
        bfloat16,
        padding=1,
        layout="NDHWC",
    ),
    **_each_direction(
        "3x3x3 at stride 2 under auto",
        (2, 24, 5, 9, 11),
        (40, 24, 3, 3, 3),
        stride=(1, 2, 2),
        padding=1,
    ),
    **_each_direction(
        "dilated in float16, NCW", (3, 72, 104), (40, 72, 5), np.float16, padding=6, dilation=3
    ),
    "one channel at stride 5": partial(forward, (2, 1, 403), (40, 1, 10), stride=5),
}
"""Rows, columns and depth all end in the middle of a tile."""
