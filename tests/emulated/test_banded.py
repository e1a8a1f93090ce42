"""The kernels for large depthwise filters, built for the CPU, against float64."""

import random

import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from tests.banded_cases import BANDED, NON_FINITE
from tests.candidates import candidates_for
from tests.cases import normal
from tests.emulated.emulator import SMALL, check


def banded(target, function, arguments):
    every = candidates_for(target, function, **arguments)
    return [each for each in every if "<banded" in repr(each)]


@pytest.mark.parametrize("name", BANDED)
def test_case(name):
    case = BANDED[name]()
    offered = banded(SMALL, case.function, case.arguments())
    for algorithm in {offered[0], random.Random(name).choice(offered)}:
        check(case, target=SMALL, pick=algorithm)


@pytest.mark.parametrize("name", dict.fromkeys([*list(BANDED)[::4], *list(NON_FINITE)[::3]]))
def test_case_with_sizes_as_arguments(name):
    case = BANDED[name]()
    check(case, pick=banded(H100, case.function, case.arguments())[0], size_class=0)


@pytest.mark.parametrize(
    ("dtype", "w", "settings", "target"),
    [
        ("float32", (4, 1, 9, 9), {}, H100),
        ("float16", (4, 1, 5, 5), {}, H100),
        ("float16", (8, 1, 9, 9), {}, H100),
        ("float16", (4, 1, 9, 9), {"stride": (1, 2)}, H100),
        ("float16", (4, 1, 9, 9), {"dilation": (2, 1)}, H100),
        ("float16", (4, 1, 9, 9), {}, TARGETS[75]),
    ],
)
def test_other_layers_are_left_to_the_other_families(dtype, w, settings, target):
    arguments = normal(0, dtype, x=(2, 4, 20, 20), w=w) | settings | {"groups": 4}
    assert not banded(target, ck.conv2d, arguments)
