"""A third axis, long rows and taps in the padding, against float64 between guard bands."""

import numpy as np
import pytest

from tests import promise
from tests.gather_cases import offer_every_variant
from tests.gpu.algorithms import target
from tests.gpu.memory import uploaded
from tests.gpu.running import OnDevice, candidates_of, check, result_of
from tests.gradient_cases import grad_weight
from tests.window_cases import WINDOW_TRIALS, WINDOWS, takes_turns, those_that


@pytest.fixture(autouse=True)
def _every_variant(monkeypatch):
    if not target().features.wgmma_lanes:
        pytest.skip("this GPU lacks wgmma")
    offer_every_variant(monkeypatch)


@pytest.mark.parametrize("name", WINDOWS)
def test_case(name):
    make, wanted = WINDOWS[name]
    case = make()
    check(case, those_that(wanted, case.function, OnDevice(case).arguments, target()))


@pytest.mark.parametrize("layer", WINDOW_TRIALS)
def test_the_promise_of_auto(layer):
    make, wanted = WINDOW_TRIALS[layer]
    trials = [*map(make, promise.INPUTS)]
    function = trials[0].function
    for algorithm in those_that(wanted, function, uploaded(trials[0].arguments()), target()):
        for trial in trials:
            trial.check(result_of(function, uploaded(trial.arguments()), algorithm), algorithm)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_splits_that_take_turns(dtype):
    case = grad_weight((2, 16, 20, 128, 128), (16, 16, 3, 1, 3), dtype, padding=(1, 0, 1))
    names = ["sm80_mma"]
    if dtype is np.float16:  # In channels-first, these two would take the batch in slices.
        shapes, names = ((2, 20, 128, 128, 16), (16, 3, 1, 3, 16)), ["sm80_mma", "sm90_wgmma"]
        case = grad_weight(*shapes, dtype, padding=(1, 0, 1), layout="NDHWC")
    tests = takes_turns("gather", halo=1), takes_turns("gather", halo=0), *map(takes_turns, names)
    arguments = OnDevice(case).arguments
    check(case, [those_that(wanted, case.function, arguments, target())[0] for wanted in tests])


def test_the_weight_gradient_of_one_frame_is_cropped():
    case = grad_weight((2, 96, 1, 40, 56), (96, 96, 3, 3, 3), np.float16, padding=1)
    algorithms = candidates_of(case).one_of_each_family()
    assert {each.name for each in algorithms} == {"cropped_wgrad"}
    check(case, algorithms)
