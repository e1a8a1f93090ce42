"""Winograd's algorithm, built for the CPU."""

from dataclasses import replace

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from tests import promise
from tests.candidates import candidates_for, family_of
from tests.cases import normal
from tests.emulated.emulator import check_with_no_fallback, emulate, fallback_counter
from tests.winograd_cases import (
    BLIND,
    COHERENT,
    STRAINS,
    TRIALS,
    WINOGRAD,
    with_and_without_split_k,
)

FEW = replace(H100, multiprocessors=3)
"""So few multiprocessors that these layers have both whole tiles and split ones."""


def picks(function, arguments):
    return with_and_without_split_k(candidates_for(FEW, function, **arguments))


@pytest.mark.parametrize("name", WINOGRAD)
def test_case(name):
    case = WINOGRAD[name]()
    for pick in picks(case.function, case.arguments()):
        check_with_no_fallback(case, FEW, pick)


@pytest.mark.parametrize("name", list(WINOGRAD)[::3])
def test_case_with_sizes_as_arguments(name):
    case = WINOGRAD[name]()
    check_with_no_fallback(case, FEW, picks(case.function, case.arguments())[-1], size_class=0)


@pytest.mark.parametrize("direction", TRIALS)
@pytest.mark.parametrize("name", promise.INPUTS | STRAINS)
def test_the_promise_of_auto(name, direction, monkeypatch):
    monkeypatch.setattr(promise, "INPUTS", promise.INPUTS | STRAINS)
    trial = TRIALS[direction](name)
    pick = picks(trial.function, trial.arguments())[-1]
    fallbacks = fallback_counter(trial.function, trial.arguments(), FEW, pick)
    result = emulate(trial.function, **trial.arguments(), target=FEW, pick=pick)
    trial.check(result, pick)
    if name == promise.ORDINARY:
        assert trial.relative_error(result) < promise.ORDINARY_ERROR
    if name in (promise.ORDINARY, BLIND, COHERENT):
        assert bool(fallbacks.value) == (name == COHERENT)


def test_an_infinity_stays_one():
    arguments = normal(0, x=(1, 128, 8, 5), w=(128, 128, 3, 3)) | {"padding": 1}
    arguments["x"][0, 7, 3, 2] = np.inf
    result = emulate(ck.conv2d, **arguments, target=FEW, pick=picks(ck.conv2d, arguments)[0])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result, ck.conv2d(**arguments), atol=1e-3)
    assert np.isinf(result).sum() == 9 * 128


@pytest.mark.parametrize(
    ("w", "settings", "target"),
    [
        ((128, 128, 3, 3), {"precision": "ieee"}, H100),
        ((128, 128, 3, 3), {"stride": (2, 1)}, H100),
        ((128, 128, 3, 3), {"dilation": (2, 1)}, H100),
        ((128, 128, 5, 3), {}, H100),
        ((64, 128, 3, 3), {}, H100),
        ((256, 64, 3, 3), {"groups": 2}, H100),
        ((128, 128, 3, 3), {}, TARGETS[80]),
    ],
)
def test_other_layers_are_left_to_the_other_families(w, settings, target):
    offered = candidates_for(target, ck.conv2d, **normal(0, x=(1, 128, 20, 8), w=w), **settings)
    assert "Winograd" not in map(family_of, offered)


def test_so_is_a_filter_whose_rows_are_one_and_the_same():
    x, row = normal(0, x=(1, 128, 20, 8), row=(128, 128, 1, 3)).values()
    offered = candidates_for(H100, ck.conv2d, x, np.broadcast_to(row, (128, 128, 3, 3)))
    assert "Winograd" not in map(family_of, offered)
