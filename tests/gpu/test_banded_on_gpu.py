"""The kernels for large depthwise filters, against float64 between guard bands."""

import pytest

from tests.banded_cases import BANDED
from tests.gpu.algorithms import target
from tests.gpu.running import candidates_of, check
from tests.gpu.test_against_float64 import check_with_sizes_as_arguments

FAMILIES = "Banded", "BandedWgrad"


@pytest.fixture(autouse=True)
def _needs_mma():
    if not target().features.mma_lanes:
        pytest.skip("this GPU lacks mma.sync")


@pytest.mark.parametrize("name", BANDED)
def test_case(name):
    case = BANDED[name]()
    candidates = candidates_of(case)
    for seed in (None, name):
        check(case, candidates.one_of_each_family(seed, among=FAMILIES))


@pytest.mark.parametrize("name", list(BANDED)[::4])
def test_case_with_sizes_as_arguments(name):
    check_with_sizes_as_arguments(BANDED[name](), 0, among=FAMILIES)
