"""Cases of the gradients and the transposed convolution. Each is made when it is called."""

import random
from functools import partial

import numpy as np
from ml_dtypes import bfloat16

import convkern as ck
from tests import reference
from tests.cases import function_for, make_case, normal
from tests.guarded import Placement
from tests.hard_cases import CHANNELS_LAST
from tests.random_cases import convolution

FPROP, DGRAD, WGRAD = "conv{}d", "conv{}d_grad_input", "conv{}d_grad_weight"


def gradient(direction, x, w, dtype=np.float32, placements=None, spoil=None, **settings):
    """Of the convolution of arrays of these shapes. `spoil` may change the arrays first."""
    meaning = {name: value for name, value in settings.items() if name != "precision"}
    y = reference.conv2d(np.zeros(x), np.zeros(w), **meaning).shape
    if direction == DGRAD:
        arrays, shape = normal(0, dtype, w=w, dy=y), {"x_shape": x}
    else:
        arrays, shape = normal(0, dtype, x=x, dy=y), {"w_shape": w}
    if spoil:
        spoil(arrays)
    return make_case(function_for(direction, w), arrays, placements, **shape, **settings)


grad_input = partial(gradient, DGRAD)
grad_weight = partial(gradient, WGRAD)


def transposed(x, w, dtype=np.float32, placements=None, **settings):
    filters = settings.get("groups", 1) * w[settings.get("layout", "NC").index("C")]
    arrays = normal(0, dtype, x=x, w=w, bias=(filters,))
    return make_case(function_for("conv_transpose{}d", w), arrays, placements, **settings)


def grad_bias(dy, dtype=np.float32, placements=None, rank=2, **settings):
    function = getattr(ck, f"conv{rank}d_grad_bias")
    return make_case(function, normal(0, dtype, dy=dy), placements, **settings)


def random_layer(seed, rank):
    """The shapes, type, placements and settings of a random convolution."""
    case = convolution(seed, rank)
    settings = {name: value for name, value in case.settings.items() if name != "activation"}
    return case.arrays["x"], case.arrays["w"], case.arrays["out"], settings


def random_gradient(direction, seed, rank):
    x, w, y, settings = random_layer(seed, rank)
    result = x if direction == DGRAD else w
    placements = {"x": x.placement, "w": w.placement, "dy": y.placement}
    placements["out"] = Placement() if result.placement.repeated is not None else result.placement
    return gradient(direction, x.shape, w.shape, x.dtype, placements, **settings)


def random_transposed(seed, rank=2):
    _, w, y, settings = random_layer(seed, rank)
    steps = np.broadcast_to(np.maximum(settings["stride"], settings["dilation"]), rank)
    extra = tuple(random.Random(seed).randrange(step) for step in steps)
    if settings["padding"] == "full":  # It would cut away all of a small result.
        settings["padding"] = "same"
    placements = {"x": y.placement, "w": w.placement}
    return transposed(y.shape, w.shape, y.dtype, placements, output_padding=extra, **settings)


def random_grad_bias(seed, rank=2):
    _, _, y, settings = random_layer(seed, rank)
    return grad_bias(y.shape, y.dtype, {"dy": y.placement}, rank, layout=settings["layout"])


def random_gradients(inputs, weights, transposes, biases):
    """As many cases of each kind, as pairs of a function and its seed. It takes a rank too."""

    def input_gradient(seed, rank=2):
        return random_gradient(DGRAD, seed, rank)

    def weight_gradient(seed, rank=2):
        return random_gradient(WGRAD, seed, rank)

    counts = {
        input_gradient: inputs,
        weight_gradient: weights,
        random_transposed: transposes,
        random_grad_bias: biases,
    }
    return [(make, seed) for make, count in counts.items() for seed in range(count)]


def check_adjoints(seed, run, rank=2):
    """`<conv(x, w), dy> = <x, dx> = <w, dw>`, where `run` makes a call on NumPy arrays."""
    x, w, y, settings = random_layer(seed, rank)
    settings["precision"] = "auto"
    x, w, dy = normal(seed, x=x.shape, w=w.shape, dy=y.shape).values()
    fprop, dgrad, wgrad = (function_for(name, w.shape) for name in (FPROP, DGRAD, WGRAD))
    pairs = (
        (run(fprop, x=x, w=w, **settings), dy),
        (run(dgrad, x_shape=x.shape, w=w, dy=dy, **settings), x),
        (run(wgrad, x=x, w_shape=w.shape, dy=dy, **settings), w),
    )
    products = [np.float64(result) * other for result, other in pairs]
    scale = max(np.linalg.norm(each) for each in products)
    assert np.ptp([each.sum() for each in products]) <= 1e-5 * scale


def _non_finite(arrays):
    dy = arrays["dy"]
    dy[tuple(size // 2 for size in dy.shape)] = np.nan
    dy.flat[-1] = np.inf


def _non_finite_image(arrays):
    arrays["x"][tuple(size // 2 for size in arrays["x"].shape)] = np.nan


def _ones_in_bfloat16():
    return make_case(ck.conv2d_grad_bias, {"dy": np.ones((1, 3, 40, 40), bfloat16)}, exact=True)


def both(name, *args, **settings):
    return {
        f"{name}, input": partial(grad_input, *args, **settings),
        f"{name}, weight": partial(grad_weight, *args, **settings),
    }


def _nhwc(name, *args, **settings):
    return both(name, *args, layout="NHWC", **settings)


GRADIENT_HARD_CASES = {
    **_nhwc(
        "channels that fit no vector",
        (2, 7, 7, 90),
        (45, 2, 2, 90),
        np.float16,
        stride=2,
        padding=1,
    ),
    **both("empty batch", (0, 4, 8, 8), (8, 4, 3, 3)),
    **both("no filters", (2, 4, 8, 8), (0, 4, 3, 3), stride=2),
    **both("one pixel", (5, 16, 1, 1), (8, 16, 3, 3), padding=1, stride=2),
    **_nhwc("a filter as large as the image", (9, 4, 3, 24), (40, 4, 3, 24), np.float16),
    **both(
        "one output, with pixels to spare",
        (3, 20, 5, 6),
        (9, 20, 4, 3),
        stride=(3, 7),
        padding=(0, 1),
    ),
    **_nhwc("4x4 at stride 2", (2, 10, 12, 32), (40, 4, 4, 32), bfloat16, stride=2, padding=1),
    **both("one channel", (2, 1, 9, 9), (8, 1, 3, 3), placements={"dy": CHANNELS_LAST}),
    **both(
        "broadcast gradient", (2, 8, 9, 9), (16, 8, 3, 3), placements={"dy": Placement(repeated=3)}
    ),
    **both("padding wider than the filter", (2, 4, 3, 3), (8, 4, 2, 2), padding=5, stride=2),
    **both("no rows but padding", (2, 8, 0, 5), (4, 8, 1, 1), padding=1),
    **both("only padding is read", (2, 4, 1, 1), (8, 4, 1, 1), padding=1, stride=3),
    **both("stride past the filter", (2, 8, 40, 40), (8, 8, 3, 3), stride=(9, 17), padding=1),
    **both(
        "stride and dilation",
        (2, 5, 23, 25),
        (7, 5, 4, 5),
        stride=(2, 3),
        dilation=(4, 2),
        padding=3,
    ),
    **both("filter over 100 wide", (1, 2, 4, 140), (5, 2, 2, 111), padding=(0, 7)),
    "transposed": partial(
        transposed, (1, 16, 7, 7), (16, 3, 3, 3), stride=2, padding=1, output_padding=1
    ),
    "transposed with gaps": partial(
        transposed, (2, 16, 5, 5), (16, 24, 1, 1), np.float16, stride=2
    ),
    "bias gradient of ones": _ones_in_bfloat16,
    "bias gradient of nothing": partial(grad_bias, (0, 5, 3, 3)),
    "split bias gradient": partial(grad_bias, (9, 47, 47, 12), np.float16, layout="NHWC"),
}

GRADIENT_NON_FINITE = {
    "non-finite in a dense layer": partial(
        grad_input,
        (3, 9, 9, 40),
        (24, 3, 3, 40),
        bfloat16,
        None,
        _non_finite,
        padding=1,
        layout="NHWC",
    ),
    "non-finite in a stem": partial(
        grad_input,
        (2, 3, 23, 23),
        (16, 3, 7, 7),
        np.float16,
        None,
        _non_finite,
        stride=2,
        padding=3,
    ),
    "non-finite with a stride under auto": partial(
        grad_input, (2, 24, 11, 11), (40, 24, 3, 3), spoil=_non_finite, stride=2, padding=1
    ),
    "non-finite in small groups": partial(
        grad_input, (3, 12, 9, 9), (8, 3, 3, 3), spoil=_non_finite, padding=1, groups=4
    ),
    # With no padding, as a NaN that meets only padding is unspecified.
    "non-finite gradient in groups": partial(
        grad_weight,
        (3, 9, 9, 48),
        (32, 3, 3, 24),
        bfloat16,
        None,
        _non_finite,
        groups=2,
        layout="NHWC",
    ),
    "non-finite image in a stem": partial(
        grad_weight, (2, 3, 23, 23), (16, 3, 7, 7), np.float16, None, _non_finite_image, stride=2
    ),
    "non-finite image in a depthwise layer": partial(
        grad_weight, (2, 6, 12, 13), (6, 1, 3, 3), spoil=_non_finite_image, stride=2, groups=6
    ),
}

GRADIENT_MID_TILE = {
    **_nhwc("3x3 in bfloat16, NHWC", (3, 11, 13, 72), (136, 3, 3, 72), bfloat16, padding=1),
    **both("3x3 at stride 2 under auto", (3, 40, 21, 19), (72, 40, 3, 3), stride=2, padding=1),
    **both("1x1 in float16, NCHW", (3, 136, 12, 14), (72, 136, 1, 1), np.float16),
    **_nhwc("patches in bfloat16", (3, 33, 40, 3), (72, 8, 8, 3), bfloat16, stride=8),
    **both("patches in float16, NCHW", (3, 3, 24, 37), (40, 3, 12, 12), np.float16, stride=12),
    **_nhwc("stem in bfloat16", (2, 37, 41, 3), (40, 7, 7, 3), bfloat16, stride=2, padding=3),
    **_nhwc(
        "groups under tf32",
        (2, 15, 14, 64),
        (48, 4, 4, 32),
        stride=2,
        padding=1,
        groups=2,
        precision="tf32",
    ),
}
"""Rows, columns and depth all end in the middle of a tile."""

TF32X3 = {
    "stem": partial(grad_weight, (3, 3, 37, 41), (64, 3, 7, 7), stride=2, padding=3),
    "stem, NHWC": partial(
        grad_weight, (3, 21, 24, 3), (40, 5, 5, 3), stride=2, padding=2, layout="NHWC"
    ),
    "whole tiles": partial(grad_weight, (2, 160, 7, 7), (64, 160, 1, 1)),
    "1x1": partial(grad_weight, (3, 136, 12, 14), (96, 136, 1, 1)),
    "1x1 in groups, NHWC": partial(
        grad_weight, (3, 9, 7, 72), (88, 1, 1, 36), groups=2, layout="NHWC"
    ),
}
"""Weight gradients in float32 that `sm80_mma` reads as they lie."""
