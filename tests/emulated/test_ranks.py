"""The kernels with one and three spatial axes, built for the CPU, against float64."""

import random
from functools import partial

import pytest

from convkern.arch.target import H100
from tests.candidates import by_family, candidates_for
from tests.emulated.emulator import SMALL, check, emulate
from tests.gradient_cases import check_adjoints
from tests.rank_cases import RANK_HARD_CASES, RANK_MID_TILE, RANKS, random_cases_of_a_rank


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize(("make", "seed"), random_cases_of_a_rank(1))
def test_random_case_with_sizes_as_arguments(make, seed, rank):
    check(make(seed + rank, rank), target=H100, pick=seed, size_class=0)


@pytest.mark.parametrize("name", RANK_HARD_CASES)
def test_hard_case(name):
    check(RANK_HARD_CASES[name]())


@pytest.mark.parametrize("name", RANK_MID_TILE)
def test_one_of_each_family(name):
    case = RANK_MID_TILE[name]()
    for family in by_family(candidates_for(SMALL, case.function, **case.arguments())).values():
        check(case, target=SMALL, pick=random.Random(name).choice(family))


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("seed", range(3))
def test_adjoints(seed, rank):
    check_adjoints(seed, partial(emulate, target=SMALL), rank)
