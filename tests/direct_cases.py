"""Layers with few filters a group, forward and backward. Each is made when it is called."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from tests.gradient_cases import grad_input, grad_weight
from tests.guarded import Placement
from tests.hard_cases import conv2d, non_finite
from tests.wide_cases import fused

_LAYERS = {
    "depthwise 3x3": ((2, 6, 13, 20), (6, 1, 3, 3), np.float32, {"padding": 1, "groups": 6}),
    "depthwise 7x7 at stride 2, NHWC": (
        (2, 17, 23, 40),
        (40, 7, 7, 1),
        bfloat16,
        {"padding": 3, "stride": 2, "groups": 40, "layout": "NHWC"},
    ),
    "depthwise 31x31": ((1, 3, 19, 24), (3, 1, 31, 31), np.float16, {"padding": 15, "groups": 3}),
    "groups of four, NHWC": (
        (2, 9, 11, 20),
        (20, 3, 3, 4),
        np.float16,
        {"padding": 2, "dilation": 2, "groups": 5, "layout": "NHWC"},
    ),
    "three filters": ((1, 21, 10, 19), (3, 21, 3, 3), np.float64, {"padding": "same"}),
}
_DIRECTIONS = {
    "forward": partial(fused, activation="relu"),
    "input": grad_input,
    "weight": grad_weight,
}


def _channels_last(name, x, w, dtype, **settings):
    return {
        f"{name}, {direction}": partial(make, x, w, dtype, layout="NHWC", **settings)
        for direction, make in (("forward", conv2d), ("input", grad_input), ("weight", grad_weight))
    }


def _nan_in_the_corner(arrays):
    """Only the last tap meets it."""
    arrays["x"][-1, -1, -1, 3] = np.nan


STAGED = {
    **_channels_last("staged 7x7", (3, 13, 18, 48), (48, 7, 7, 1), bfloat16, padding=3, groups=48),
    **_channels_last(
        "staged at stride 2",
        (2, 19, 33, 12),
        (12, 3, 3, 1),
        np.float32,
        stride=2,
        padding=1,
        groups=12,
    ),
    **_channels_last(
        "staged groups",
        (2, 9, 16, 160),
        (160, 3, 2, 4),
        np.float16,
        dilation=(1, 2),
        padding=1,
        groups=40,
    ),
    "staged 17x15, weight": partial(
        grad_weight,
        (2, 12, 14, 16),
        (16, 17, 15, 1),
        bfloat16,
        padding="same",
        groups=16,
        layout="NHWC",
    ),
    "staged with a NaN at the edge, weight": partial(
        grad_weight,
        (2, 11, 11, 16),
        (16, 3, 3, 1),
        bfloat16,
        None,
        _nan_in_the_corner,
        groups=16,
        layout="NHWC",
    ),
    "staged with three filters, weight": partial(
        grad_weight, (2, 21, 23, 72), (3, 3, 3, 72), bfloat16, padding=1, layout="NHWC"
    ),
}

FEW_FILTERS = {
    f"{name}, {direction}": partial(make, x, w, dtype, **settings)
    for name, (x, w, dtype, settings) in _LAYERS.items()
    for direction, make in _DIRECTIONS.items()
    if (name, direction) != ("three filters", "input")
}
_STRIDED = {
    "3x3": ((2, 6, 16, 24), (6, 1, 3, 3), np.float32, {"stride": 2, "padding": 1, "groups": 6}),
    "5x5, odd sizes": ((2, 5, 13, 11), (5, 1, 5, 5), bfloat16, {"stride": 2, "groups": 5}),
    "groups of four": ((2, 8, 9, 12), (6, 4, 3, 3), np.float32, {"stride": 2, "groups": 2}),
    "taps that skip pixels": ((2, 4, 9, 12), (4, 1, 1, 2), np.float64, {"stride": 3, "groups": 4}),
    "dilated down, strided across": (
        (2, 4, 11, 14),
        (4, 1, 3, 3),
        np.float32,
        {"stride": (1, 2), "dilation": (2, 1), "padding": 2, "groups": 4},
    ),
    "three channels, NHWC": (
        (2, 12, 16, 3),
        (8, 7, 7, 3),
        np.float16,
        {"stride": 2, "padding": 3, "layout": "NHWC"},
    ),
    "same padding, NHWC": (
        (2, 14, 14, 24),
        (24, 3, 3, 1),
        bfloat16,
        {"stride": 2, "padding": "same", "groups": 24, "layout": "NHWC"},
    ),
}
STRIDED_DGRADS = {
    name: partial(grad_input, x, w, dtype, **settings)
    for name, (x, w, dtype, settings) in _STRIDED.items()
}
FEW_FILTERS |= {f"strided, {name}, input": make for name, make in STRIDED_DGRADS.items()}
FEW_FILTERS["one filter for every channel"] = partial(
    fused,
    (2, 9, 9, 8),
    (8, 3, 3, 1),
    placements={"w": Placement(repeated=0)},
    groups=8,
    layout="NHWC",
)
FEW_FILTERS["non-finite in a depthwise layer"] = partial(
    non_finite, (3, 9, 9, 8), (8, 3, 3, 1), bfloat16, padding=1, groups=8, layout="NHWC"
)
