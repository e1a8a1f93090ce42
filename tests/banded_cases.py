"""Depthwise layers with large filters, forward and backward. Each is made when it is called."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

import convkern as ck
from tests.cases import make_case, normal
from tests.gradient_cases import grad_input, grad_weight
from tests.guarded import Placement
from tests.wide_cases import fused


def depthwise(make, images, taps, layout="NCHW", dtype=bfloat16, *more, **settings):
    """`images` is in NCHW order, whatever the layout."""
    shapes = images, (images[1], 1, *taps)
    x, w = (tuple(shape["NCHW".index(axis)] for axis in layout) for shape in shapes)
    settings = {"padding": "same", "groups": images[1], "layout": layout} | settings
    return partial(make, x, w, dtype, *more, **settings)


def _spoiled(x, w, dtype, placements, spoil, **settings):
    arrays = normal(0, dtype, x=x, w=w)
    spoil(arrays)
    return make_case(ck.conv2d, arrays, placements, **settings)


def _spoil(name, arrays):
    """One NaN in the middle, and infinities at the two ends."""
    arrays[name][tuple(size // 2 for size in arrays[name].shape)] = np.nan
    arrays[name].flat[[0, -1]] = np.inf, -np.inf


def _placed(**how):
    return dict.fromkeys(("x", "w", "dy", "residual", "out"), Placement(**how))


_LAYERS = {
    "31x31, NHWC": ((1, 8, 37, 40), (31, 31), "NHWC"),
    "7x7, NHWC": ((2, 24, 30, 35), (7, 7), "NHWC", np.float16),
    "13x13 on small images": ((11, 6, 7, 7), (13, 13), "NHWC"),
    "27x27, larger than its images": ((5, 3, 14, 14), (27, 27)),
    "51x51": ((1, 2, 20, 56), (51, 51), "NCHW", np.float16),
    "51x5": ((2, 5, 60, 12), (51, 5)),
    "51x5, NHWC": ((2, 12, 28, 9), (51, 5), "NHWC"),
    "5x51": ((2, 3, 9, 72), (5, 51)),
    "1x70 on long rows": ((3, 2, 1, 700), (1, 70)),
    "misaligned": ((2, 8, 16, 16), (9, 8), "NHWC", bfloat16, _placed(shift=1)),
    "reversed": ((2, 4, 16, 24), (9, 9), "NCHW", bfloat16, _placed(steps=(-1, -1, -1, -1))),
}
_PADDINGS = {"no padding": 0, "padding wider than the filter": (12, 37), "uneven": ((0, 5), (9, 2))}
_DIRECTIONS = {
    "forward": partial(fused, activation="relu"),
    "input": grad_input,
    "weight": grad_weight,
}

FINITE = {
    f"{name}, {direction}": depthwise(make, *layer)
    for name, layer in _LAYERS.items()
    for direction, make in _DIRECTIONS.items()
} | {
    f"{name}, {direction}": depthwise(make, (2, 3, 21, 40), (8, 11), padding=padding)
    for name, padding in _PADDINGS.items()
    for direction, make in _DIRECTIONS.items()
}
FINITE["residual in place"] = depthwise(fused, (2, 8, 9, 20), (7, 7), "NHWC", output="residual")
FINITE["a phase of a strided dgrad"] = depthwise(grad_input, (2, 4, 30, 33), (15, 15), stride=2)

NON_FINITE = {
    f"non-finite {name}, {direction}, {layout}": depthwise(
        make, (3, 8, 19, 37), (9, 35), layout, dtype, None, partial(_spoil, name)
    )
    for direction, make, name in (
        ("forward", _spoiled, "x"),
        ("forward", _spoiled, "w"),
        ("input", grad_input, "dy"),
        ("weight", grad_weight, "x"),
        ("weight", grad_weight, "dy"),
    )
    for layout, dtype in (("NHWC", bfloat16), ("NCHW", np.float16))
}

BANDED = FINITE | NON_FINITE
