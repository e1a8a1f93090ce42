"""The kernels of the gradients, built for the CPU, against float64."""

import random
from functools import partial

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from convkern.kernels.reduce import Reduce
from convkern.ops.public import call_of
from convkern.tuning.heuristic import candidates
from tests.candidates import by_family, candidates_for, is_fp16x3, options_of
from tests.emulated.emulator import SMALL, check, emulate
from tests.gradient_cases import (
    GRADIENT_HARD_CASES,
    GRADIENT_MID_TILE,
    GRADIENT_NON_FINITE,
    check_adjoints,
    grad_weight,
    random_gradients,
)

FOR_EACH_FAMILY = GRADIENT_MID_TILE | GRADIENT_NON_FINITE


@pytest.mark.parametrize(("make", "seed"), random_gradients(12, 12, 5, 6))
def test_random_case(make, seed):
    check(make(seed), target=(SMALL, H100, TARGETS[80])[seed % 3], pick=seed)


@pytest.mark.parametrize(("make", "seed"), random_gradients(5, 5, 2, 2))
def test_random_case_with_sizes_as_arguments(make, seed):
    check(make(seed + 100), target=SMALL, pick=seed, size_class=0)


@pytest.mark.parametrize("name", GRADIENT_HARD_CASES)
def test_hard_case(name):
    check(GRADIENT_HARD_CASES[name](), pick=name)


@pytest.mark.parametrize("name", FOR_EACH_FAMILY)
def test_one_of_each_family(name):
    case = FOR_EACH_FAMILY[name]()
    for family in by_family(candidates_for(SMALL, case.function, **case.arguments())).values():
        check(case, target=SMALL, pick=random.Random(name).choice(family))


@pytest.mark.parametrize("size_class", [None, 0])
@pytest.mark.parametrize("name", [name for name in GRADIENT_MID_TILE if name.endswith("weight")])
def test_a_weight_gradient_uses_the_tensor_cores_of_an_older_gpu(name, size_class):
    case, target = GRADIENT_MID_TILE[name](), TARGETS[86]
    call = call_of(case.function, **case.arguments())
    problem = call.describe().problem
    families = by_family(candidates(problem, target, options_of(call)))
    offered = families["Sm80Mma"] + families.get("GatherGemm", [])
    assert "auto" not in name or any(map(is_fp16x3, offered))
    for algorithm in {(type(each), each.math): each for each in offered}.values():
        check(case, target=target, pick=algorithm, size_class=size_class)


def test_threads_share_the_many_pieces_of_a_small_weight_gradient():
    case = grad_weight((17, 23, 21, 24), (20, 1, 1, 24), np.float16, layout="NHWC")
    call = call_of(case.function, **case.arguments())
    problem = call.describe().problem

    def workers(algorithm):
        return algorithm.build(problem, H100).launches[-1].constants.get("workers", 0)

    most = max(by_family(candidates(problem, H100, options_of(call)))["Sm80Mma"], key=workers)
    assert workers(most) > 4, "they must span warps"
    check(case, pick=most)


@pytest.mark.parametrize("seed", range(6))
def test_adjoints(seed):
    check_adjoints(seed, partial(emulate, target=SMALL))


def test_a_long_bias_gradient_is_accurate_with_no_workspace():
    dy = np.broadcast_to(np.float32(0.1), (64, 2, 256, 256))
    result = emulate(ck.conv2d_grad_bias, dy, pick=Reduce(split=False))
    np.testing.assert_allclose(result, 0.1 * dy[:, 0].size, rtol=3e-7)
