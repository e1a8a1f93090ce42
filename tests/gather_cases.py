"""Calls that bring out each form of the gather GEMM. Each is made when it is called."""

from functools import partial
from math import prod

import numpy as np
from ml_dtypes import bfloat16

from convkern.kernels.gather import family
from tests import promise
from tests.gradient_cases import _non_finite, grad_input, grad_weight, transposed
from tests.hard_cases import non_finite
from tests.wide_cases import fused


def offer_every_variant(monkeypatch):
    """A small problem's best few would leave out forms that large ones take."""
    monkeypatch.setattr(family, "MOST_CANDIDATES", 10_000)


def traits(algorithm):
    """Each stands for code that other variants do not have."""
    form = algorithm.in_blocks, bool(algorithm.fold), algorithm.halo, algorithm.swap_ab
    return {
        ("form", *form),
        ("staged", algorithm.staged, algorithm.in_blocks),
        ("phases", min(max(algorithm.phases_in_n, default=1), 4)),
        ("small fold", prod(algorithm.fold) == 4),
        ("strip", bool(algorithm.strip)),
        ("split strip", bool(algorithm.strip) and algorithm.split_k > 1),
        ("rows", algorithm.tile[0]),
        ("split", algorithm.split_k > 1),
        ("stream-K", bool(algorithm.stream_k)),
    }


def covering(algorithms):
    """A few of the gather GEMM's that have all traits between them."""
    offered = [each for each in algorithms if isinstance(each, family.GatherGemm)]
    missing, chosen = set().union(*map(traits, offered)), []
    while missing:
        chosen.append(max(offered, key=lambda each: len(traits(each) & missing)))
        missing -= traits(chosen[-1])
    assert chosen
    return chosen


TRIALS = {
    "3x3": partial(promise.convolution, x=(4, 72, 6, 7), w=(40, 72, 3, 3)),
    "1x1": partial(promise.convolution, x=(4, 136, 6, 7), w=(24, 136, 1, 1), padding=0),
    "stem": partial(promise.convolution, x=(4, 3, 13, 15), w=(32, 3, 7, 7), stride=2, padding=3),
    "7x7, few filters": partial(promise.convolution, x=(4, 32, 9, 9), w=(3, 32, 7, 7), padding=0),
    "dgrad at stride 2": partial(promise.input_gradient, dy=(4, 40, 5, 6)),
    "dgrad of a stem": partial(promise.input_gradient, dy=(4, 32, 4, 5), channels=3, taps=7),
    "wgrad": partial(promise.weight_gradient, x=(4, 16, 11, 12)),
    "wgrad of a stem": partial(
        promise.weight_gradient, x=(4, 3, 19, 21), filters=32, taps=7, stride=2
    ),
}
"""Each takes the name of one of `promise.INPUTS`."""

_STEM = (2, 3, 21, 26), (40, 3, 7, 7)
_STRIDED = (2, 24, 11, 13), (40, 24, 3, 3)
_NHWC = {"layout": "NHWC"}
GATHERED = {
    "rows of 64 pixels": partial(fused, (1, 16, 5, 64), (24, 16, 3, 3), padding=1),
    "stem in bfloat16, NHWC": partial(
        fused, (2, 21, 26, 3), (40, 7, 7, 3), bfloat16, stride=2, padding=3, **_NHWC
    ),
    "odd channels under tf32": partial(
        fused, (2, 9, 10, 21), (35, 3, 3, 21), padding=1, precision="tf32", **_NHWC
    ),
    "patches in float16": partial(fused, (2, 3, 28, 42), (72, 3, 14, 14), np.float16, stride=14),
    "groups and dilation": partial(fused, (2, 40, 9, 12), (48, 20, 3, 2), dilation=2, groups=2),
    "non-finite in a stem": partial(non_finite, *_STEM, stride=2, padding=3),
    "non-finite in a stem, in bfloat16": partial(non_finite, *_STEM, bfloat16, stride=2),
    "non-finite dgrad at stride 2": partial(grad_input, *_STRIDED, spoil=_non_finite, stride=2),
    "non-finite dgrad of a stem in float16": partial(
        grad_input, *_STEM, np.float16, None, _non_finite, stride=2, padding=3
    ),
    "dgrad of a shortcut": partial(grad_input, (2, 40, 12, 14), (72, 40, 1, 1), stride=2),
    "transposed, in bfloat16": partial(
        transposed, (2, 40, 5, 6), (40, 24, 4, 4), bfloat16, stride=2, padding=1
    ),
    "non-finite wgrad": partial(grad_weight, *_STRIDED, spoil=_non_finite),
    "wgrad of a stem in bfloat16": partial(grad_weight, *_STEM, bfloat16, stride=2, padding=3),
    "wgrad of one column of taps": partial(
        grad_weight, (4, 16, 17, 17), (32, 16, 7, 1), bfloat16, padding=(3, 0)
    ),
    "wgrad in strips": partial(grad_weight, (2, 8, 12, 64), (16, 8, 3, 3), padding=1),
    "wgrad in float16, NCHW": partial(grad_weight, *_STRIDED, np.float16, padding=1),
}
STREAMED = {
    "wgrad": partial(grad_weight, (24, 24, 20, 20), (32, 24, 3, 3), padding=1),
    "wgrad of three tiles": partial(grad_weight, (16, 40, 20, 20), (16, 40, 3, 3), bfloat16),
    "fprop": partial(fused, (2, 640, 20, 20), (16, 640, 3, 3), padding=1),
}
"""On five multiprocessors, each has candidates under stream-K."""
