"""Winograd's algorithm, against float64 between guard bands."""

import pytest

from tests import promise
from tests.gpu.algorithms import Candidates, target
from tests.gpu.memory import uploaded
from tests.gpu.running import candidates_of, check, result_of
from tests.gpu.test_against_float64 import check_with_sizes_as_arguments
from tests.winograd_cases import STRAINS, TRIALS, WINOGRAD, with_and_without_split_k


@pytest.fixture(autouse=True)
def _needs_wgmma():
    if not target().features.wgmma_lanes:
        pytest.skip("this GPU lacks wgmma")


@pytest.mark.parametrize("name", WINOGRAD)
def test_case(name):
    case = WINOGRAD[name]()
    check(case, with_and_without_split_k(candidates_of(case).families["Winograd"]))


def test_case_with_sizes_as_arguments():
    check_with_sizes_as_arguments(WINOGRAD["an even height"](), 0, among=["Winograd"])


@pytest.mark.parametrize("direction", TRIALS)
def test_the_promise_of_auto(direction, monkeypatch):
    monkeypatch.setattr(promise, "INPUTS", promise.INPUTS | STRAINS)
    trials = [*map(TRIALS[direction], promise.INPUTS)]
    candidates = Candidates(trials[0].function, uploaded(trials[0].arguments()))
    for algorithm in with_and_without_split_k(candidates.families["Winograd"]):
        for trial in trials:
            result = result_of(trial.function, uploaded(trial.arguments()), algorithm)
            trial.check(result, algorithm)
