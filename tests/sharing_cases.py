"""Calls whose candidates, between them, split and order their sums in every way that there is."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

import convkern as ck
from convkern.ops.public import call_of
from tests.candidates import candidates, family_of, options_of, program_of
from tests.cases import normal

LAST = {"layout": "NHWC"}


def layer(function, x, w, dtype=np.float32, **settings):
    arrays = normal(0, dtype, x=x, w=w)
    dy = normal(1, dtype, dy=call_of(ck.conv2d, **arrays, **settings).describe().result.shape)
    arguments = {
        ck.conv2d: arrays,
        ck.conv2d_grad_input: {"x_shape": x, "w": arrays["w"], **dy},
        ck.conv2d_grad_weight: {"x": arrays["x"], "w_shape": w, **dy},
    }
    return function, arguments[function] | settings


def plain(function, dtype=np.float32, settings=None, **shapes):
    return function, normal(0, dtype, **shapes) | (settings or {})


def with_an_infinity(make, name, index):
    function, arguments = make()
    arguments[name][index] = np.inf
    return function, arguments


forward, dgrad, wgrad = (
    partial(partial, layer, each)
    for each in (ck.conv2d, ck.conv2d_grad_input, ck.conv2d_grad_weight)
)
_DEPTHWISE = forward((2, 8, 9, 11), (8, 1, 13, 13), padding=6, groups=8)
_WGRAD = wgrad((3, 16, 13, 14), (40, 16, 3, 3), padding=1)

CALLS = {
    "float32": forward((2, 32, 8, 8), (32, 32, 3, 3), padding=1),
    "float32, with many tiles": forward((3, 96, 17, 13), (40, 96, 3, 3), padding=1),
    "bfloat16": forward((3, 17, 13, 136), (40, 3, 3, 136), bfloat16, padding=1, **LAST),
    "float16, 1x1": forward((2, 264, 12, 16), (48, 264, 1, 1), np.float16),
    "a stem": forward((2, 3, 31, 33), (24, 3, 7, 7), np.float16, stride=2, padding=3),
    "patches": forward((2, 32, 32, 3), (24, 8, 8, 3), bfloat16, stride=8, **LAST),
    "depthwise": forward((2, 9, 11, 16), (16, 3, 3, 1), bfloat16, padding=1, groups=16, **LAST),
    "small groups": forward((2, 9, 11, 16), (16, 3, 3, 4), padding=1, groups=4, **LAST),
    "an infinity over the padding": partial(with_an_infinity, _DEPTHWISE, "w", (0, 0, 0, 6)),
    "a strided input gradient": dgrad((2, 24, 13, 15), (72, 24, 3, 3), stride=2, padding=1),
    "a weight gradient": _WGRAD,
    "a weight gradient with an infinity": partial(with_an_infinity, _WGRAD, "x", (1, 2, 5, 6)),
    "a weight gradient of 7x7": wgrad((48, 7, 7, 16), (24, 3, 3, 16), bfloat16, padding=1, **LAST),
    "a weight gradient of 1x1": wgrad((5, 40, 23, 21), (24, 40, 1, 1)),
    "a depthwise weight gradient": wgrad(
        (4, 29, 31, 16), (16, 3, 3, 1), bfloat16, padding=1, groups=16, **LAST
    ),
    "a bias gradient": partial(plain, ck.conv2d_grad_bias, dy=(9, 3, 45, 47)),
    "a product": partial(plain, ck.matmul, np.float16, a=(70, 1000), b=(1000, 72)),
    "a scaled product": partial(
        plain, ck.sgemm, settings={"alpha": 0.3, "beta": 1.7}, a=(70, 531), b=(531, 9), c=(70, 9)
    ),
    "softmax": partial(plain, ck.softmax, x=(5, 1403)),
    "the gradient of softmax": partial(
        plain, ck.softmax_grad, settings={"axis": 1}, y=(3, 77, 12), dy=(3, 77, 12)
    ),
}


def one_of_each_kind(function, arguments, target):
    """For each family, math mode and way of cutting: an algorithm, and its two programs."""
    call = call_of(function, **arguments)
    problem, kinds = call.describe().problem, {}
    for algorithm in candidates(problem, target, options_of(call)):
        own = program_of(algorithm, problem, target)
        last = getattr(algorithm, "parts", [algorithm])[-1]
        ways = (
            getattr(last, way, None)
            for way in ("math", "cluster_reduction", "strips", "swap_ab", "fill", "halo", "staged")
        )
        schedules = filter(None, (launch.constants.get("schedule") for launch in own.launches))
        splits = next(
            ((s.splits_any, s.has_tail, s.reduction_workers > 1) for s in schedules), None
        )
        kinds.setdefault((family_of(algorithm), *ways, splits), (algorithm, own))
    return [(each, own, program_of(each, problem, target, -1)) for each, own in kinds.values()]
