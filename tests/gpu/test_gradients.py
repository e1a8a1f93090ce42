"""The gradients and the transposed convolution, against float64."""

import numpy as np
import pytest

import convkern as ck
from tests import promise, reference
from tests.cases import normal
from tests.direct_cases import FEW_FILTERS, STAGED
from tests.gpu.algorithms import Candidates
from tests.gpu.memory import uploaded
from tests.gpu.running import candidates_of, check, check_each_family, on_device, result_of
from tests.gradient_cases import (
    GRADIENT_HARD_CASES,
    GRADIENT_MID_TILE,
    GRADIENT_NON_FINITE,
    TF32X3,
    check_adjoints,
    random_gradients,
)

CASES = GRADIENT_HARD_CASES | GRADIENT_NON_FINITE
MID_TILE = GRADIENT_MID_TILE | FEW_FILTERS | STAGED | TF32X3


@pytest.mark.parametrize(("make", "seed"), random_gradients(10, 10, 5, 6))
def test_random_case(make, seed):
    check_each_family(make(seed), seed)


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name):
    check_each_family(CASES[name]())


@pytest.mark.parametrize("name", MID_TILE)
def test_every_candidate(name):
    case = MID_TILE[name]()
    candidates = candidates_of(case)
    check(case, candidates.every(few_fma=True))
    assert candidates.least_workspace() == 0


@pytest.mark.parametrize("seed", range(6))
def test_adjoints(seed):
    check_adjoints(seed, on_device)


@pytest.mark.parametrize("name", promise.INPUTS)
def test_the_promise_of_auto_in_a_weight_gradient(name):
    trial = promise.weight_gradient(name, (4, 24, 56, 56))
    arguments = uploaded(trial.arguments())
    for algorithm in Candidates(trial.function, arguments).one_of_each_family():
        trial.check(result_of(trial.function, arguments, algorithm), str(algorithm))


@pytest.mark.parametrize("workspace_limit", [None, 0])
def test_a_weight_gradient_over_millions_of_terms_is_accurate_and_repeats(workspace_limit):
    """The terms are all positive, so that a plain float32 sum would drift."""
    x, dy = map(abs, normal(0, x=(8, 2, 514, 514), dy=(8, 3, 512, 512)).values())
    arguments = {"x": x, "w_shape": (3, 2, 3, 3), "dy": dy}
    with ck.options(workspace_limit=workspace_limit):
        first, second = (on_device(ck.conv2d_grad_weight, **arguments) for _ in range(2))
    np.testing.assert_allclose(first, reference.conv2d_grad_weight(**arguments), rtol=4e-6)
    np.testing.assert_array_equal(first, second)


def test_a_weight_gradient_takes_workspace_of_the_order_of_its_arrays():
    import cupy

    x = cupy.empty((1, 128, 168, 64), np.float16)
    plan = ck.plan(ck.conv2d_grad_weight, x, (128, 128, 3, 3), x, padding=1)
    assert plan.workspace_bytes <= 10 * 2 * x.nbytes


def test_tuning_checks_every_part_of_a_strided_input_gradient(recwarn):
    arguments = normal(0, np.float16, w=(32, 16, 3, 2), dy=(2, 32, 9, 7))
    arguments |= {"x_shape": (2, 16, 19, 20), "stride": (2, 3)}
    with ck.options(tune=True):
        result = on_device(ck.conv2d_grad_input, **arguments)
    assert not [warning for warning in recwarn if "convkern" in str(warning.message)]
    expected = reference.conv2d_grad_input(**arguments)
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)


def test_terms_that_round_alike_and_cancel_do_not_give_0():
    arguments = uploaded(promise.lost_terms((8, 512, 7, 7)))
    for algorithm in [*Candidates(ck.conv2d_grad_weight, arguments).one_of_each_family(), None]:
        result = result_of(ck.conv2d_grad_weight, arguments, algorithm)
        np.testing.assert_allclose(result[:, 0], 0.1, rtol=2e-6, err_msg=str(algorithm))
