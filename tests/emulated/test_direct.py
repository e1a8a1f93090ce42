"""The kernels for few filters a group, built for the CPU, against float64."""

import random

import pytest

from convkern.problems.target import H100
from tests.candidates import candidates_for, family_of
from tests.direct_cases import FEW_FILTERS
from tests.emulated.emulator import check


@pytest.mark.parametrize("name", FEW_FILTERS)
def test_case(name):
    case = FEW_FILTERS[name]()
    every = candidates_for(H100, case.function, **case.arguments())
    direct = [each for each in every if family_of(each).startswith("Direct")]
    for algorithm in {direct[0], random.Random(name).choice(direct)}:
        check(case, pick=algorithm)


@pytest.mark.parametrize("name", list(FEW_FILTERS)[::2])
def test_case_with_sizes_as_arguments(name):
    check(FEW_FILTERS[name](), family=0)
