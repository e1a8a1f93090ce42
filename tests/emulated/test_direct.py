"""The kernels for few filters a group, built for the CPU, against float64."""

import random

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100
from tests import reference
from tests.candidates import by_family, candidates_for, family_of
from tests.cases import normal
from tests.direct_cases import FEW_FILTERS, STAGED, STRIDED_DGRADS
from tests.emulated.emulator import SMALL, check, emulate


@pytest.mark.parametrize("name", FEW_FILTERS)
def test_case(name):
    case = FEW_FILTERS[name]()
    every = candidates_for(H100, case.function, **case.arguments())
    direct = [each for each in every if family_of(each).startswith("Direct")]
    for algorithm in {direct[0], random.Random(name).choice(direct)}:
        check(case, pick=algorithm)


@pytest.mark.parametrize("name", list(FEW_FILTERS)[::2])
def test_case_with_sizes_as_arguments(name):
    check(FEW_FILTERS[name](), size_class=0)


@pytest.mark.parametrize("name", STRIDED_DGRADS)
def test_a_strided_dgrad_in_one_launch(name):
    case = STRIDED_DGRADS[name]()
    every = candidates_for(H100, case.function, **case.arguments())
    whole = by_family(each for each in every if each.name in ("direct", "staged"))
    for first, *_, last in whole.values():
        check(case, pick=first, size_class=0)
        check(case, pick=last)
    assert "Direct" in whole


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_nan_reaches_only_the_phases_whose_taps_meet_it(layout):
    shapes = {"NCHW": ((1, 8, 4, 4), (8, 1, 3, 3)), "NHWC": ((1, 4, 4, 8), (8, 3, 3, 1))}[layout]
    arguments = normal(0, dy=shapes[0], w=shapes[1])
    arguments["dy"][0, 2, 2, 2] = np.nan
    arguments |= {"x_shape": (1, 8, 8, 8), "stride": 2, "padding": 1, "groups": 8, "layout": layout}
    expected = np.isnan(reference.conv2d_grad_input(**arguments))
    assert expected.sum() == 9
    every = candidates_for(H100, ck.conv2d_grad_input, **arguments)
    for first, *_ in by_family(e for e in every if e.name in ("direct", "staged")).values():
        result = emulate(ck.conv2d_grad_input, **arguments, pick=first)
        assert np.array_equal(np.isnan(result), expected)


def test_a_long_depthwise_weight_gradient_is_accurate():
    arguments = normal(0, x=(16, 32, 32, 128), dy=(16, 32, 32, 128))
    arguments |= {"w_shape": (128, 7, 7, 1), "padding": 3, "groups": 128, "layout": "NHWC"}
    expected = reference.conv2d_grad_weight(**arguments)
    error = emulate(ck.conv2d_grad_weight, **arguments, target=SMALL) - expected
    assert np.linalg.norm(error) < 1e-6 * np.linalg.norm(expected)


def test_taps_that_are_far_apart_are_left_to_the_other_families():
    arguments = normal(0, x=(2, 8, 300, 9), w=(8, 1, 3, 3))
    far = {"padding": (200, 1), "dilation": (200, 1), "groups": 8}
    assert set(map(family_of, candidates_for(H100, ck.conv2d, **arguments, **far))) == {"Simt"}


@pytest.mark.parametrize("name", STAGED)
def test_each_end_of_the_staged_candidates(name):
    case = STAGED[name]()
    families = by_family(candidates_for(SMALL, case.function, **case.arguments()))
    offered = families["StagedWgrad" if name.endswith("weight") else "Staged"]
    for algorithm in (offered[0], offered[-1]):
        check(case, target=SMALL, pick=algorithm)
