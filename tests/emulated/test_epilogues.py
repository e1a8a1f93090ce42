"""Epilogues that users write, on every kernel family of the emulated GPU."""

import random
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.arch.target import H100
from convkern.ops.fusion import traced
from convkern.ops.public import call_of
from convkern.tuning import shortlist
from convkern.tuning.progress import silent
from convkern.tuning.search import QUICK, search
from tests import epilogue_checks
from tests.candidates import by_family, candidates_for, options_of
from tests.emulated.emulator import SMALL, emulate
from tests.emulated.test_search import EmulatedGpu
from tests.epilogue_cases import FAMILIES_AND_LAYERS, dyadic, fused_case, random_case
from tests.guarded import Guarded

run = partial(emulate, target=SMALL)


def family_for(case, family, target=SMALL):
    return by_family(candidates_for(target, case.function, **case.arguments()))[family]


def check(case, pick, **how):
    memories = case.memories()
    run(case.function, **case.arguments(memories), pick=pick, **how)
    case.check(memories, pick)


@pytest.mark.parametrize("reduces", [False, True])
@pytest.mark.parametrize(("family", "layer"), FAMILIES_AND_LAYERS)
def test_a_random_epilogue(family, layer, reduces):
    case = random_case(layer, len(family) + reduces, reduces)
    pick = random.Random(layer).choice(family_for(case, family))
    check(case, pick, size_class=0 if len(layer) % 3 == 0 else None)


def gradient_of_a_block(axes, y, skip, z, x, mean):
    gradient = np.where(z > 0, y + skip, 0)
    return gradient.astype(bfloat16), gradient.sum(axes), (gradient * (x - mean)).var(axes)


WAYS = {
    "channels along N": ("Sm90Wgmma", lambda each: not each.swap_ab),
    "channels along M": ("Sm90Wgmma", lambda each: each.swap_ab),
    "split-K": ("Simt", lambda each: each.split_k > 1 and not each.cluster_reduction),
    "cluster reduction": ("Simt", lambda each: each.cluster_reduction),
}


@pytest.mark.parametrize("way", WAYS)
def test_full_size_operands_with_reductions(way):
    rng, shape, (family, suits) = np.random.default_rng(0), (3, 70, 136), WAYS[way]
    operands = [dyadic(rng, shape, bfloat16) for _ in range(3)] + [dyadic(rng, 136, np.float32)]
    case = fused_case("product", gradient_of_a_block, [*map(Guarded, operands)])
    target = H100 if way == "cluster reduction" else SMALL
    check(case, next(filter(suits, family_for(case, family, target))), target=target)


@pytest.mark.parametrize("dtype", epilogue_checks.TYPES)
def test_every_ufunc(dtype):
    epilogue_checks.check_ufuncs(run, dtype)


@pytest.mark.parametrize(
    ("dtype", "x", "w", "settings"),
    [
        (bfloat16, (2, 9, 14, 64), (72, 3, 3, 64), dict(padding=1, layout="NHWC")),
        (np.float32, (2, 8, 9, 11), (8, 1, 3, 3), dict(groups=8)),
        (np.float64, (2, 8, 9, 11), (20, 8, 3, 3), {}),
    ],
)
def test_the_variance_is_accurate_far_from_zero(dtype, x, w, settings):
    layer = epilogue_checks.far_from_zero(dtype, x, w, **settings)
    first = epilogue_checks.check_variance(run, *layer)
    in_another_order = epilogue_checks.check_variance(partial(run, seed=1), *layer)
    np.testing.assert_array_equal(first, in_another_order)


def test_reductions_of_odd_values():
    epilogue_checks.check_odd_reductions(run)


def test_a_search_tells_a_right_epilogue_from_a_wrong_one():
    def ranked(function):
        x, w, mask = (
            np.ones((2, 5, 7, 6), bfloat16),
            np.ones((9, 5, 1, 1), bfloat16),
            np.ones(6, bool),
        )

        def epilogue(y, mask):
            return function(y) * mask, (y * 4).astype(np.int8), y.mean((0, 2, 3))

        call = traced(call_of(ck.conv2d, x, w, epilogue=epilogue, operands=(mask,)))
        problem = call.describe().problem
        return problem, shortlist.shortlist(problem, SMALL, options_of(call))[0]

    (problem, right), (_, wrong) = ranked(np.log), ranked(np.log2)
    gpu = EmulatedGpu([tensor.name for tensor in problem.outputs])
    with pytest.warns(RuntimeWarning, match="elements are wrong"):
        passed = search(problem, None, [right, wrong], QUICK, gpu, silent)
    assert [each.candidate for each in passed] == [right]


def test_a_cast_that_makes_no_copy_is_the_same_array():
    def epilogue(y):
        same = y.astype(np.float32, copy=False)
        same += 1
        return y, np.clip(1.0, y, y + 1), np.sum(a=y, axis=0), (y > 0).round()

    a, b = (dyadic(np.random.default_rng(0), shape, np.float32) for shape in ((6, 2), (2, 5)))
    found = run(ck.matmul, a, b, epilogue=epilogue)
    for result, expected in zip(found, epilogue(a @ b), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
