"""Convolutions with one and three spatial axes, against float64."""

import pytest

from tests.gpu.running import candidates_of, check, check_each_family, on_device
from tests.gradient_cases import check_adjoints
from tests.rank_cases import RANK_HARD_CASES, RANK_MID_TILE, RANKS, random_cases_of_a_rank
from tests.slice_cases import SLICED, slice_everything, sliced

WITH_EVERY_CANDIDATE = (
    "3x3x3 in bfloat16, NDHWC",
    "3x3x3 at stride 2 under auto",
    "3x3x3 at stride 2 under auto, input",
    "3x3x3 at stride 2 under auto, weight",
    "dilated in float16, NCW",
)
CASES = RANK_HARD_CASES | RANK_MID_TILE


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize(("make", "seed"), random_cases_of_a_rank(1))
def test_random_case(make, seed, rank):
    check_each_family(make(seed + rank + 1, rank), seed)


@pytest.mark.parametrize("name", [name for name in CASES if name not in WITH_EVERY_CANDIDATE])
def test_one_of_each_family(name):
    check_each_family(CASES[name]())


@pytest.mark.parametrize("name", WITH_EVERY_CANDIDATE)
def test_every_candidate(name):
    case = CASES[name]()
    candidates = candidates_of(case)
    check(case, candidates.every(few_fma=True))
    assert candidates.least_workspace() == 0


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("seed", range(3))
def test_adjoints(seed, rank):
    check_adjoints(seed, on_device, rank)


@pytest.mark.parametrize("name", SLICED)
def test_a_batch_in_slices(name, monkeypatch):
    slice_everything(monkeypatch)
    case = SLICED[name]()
    check(case, sliced(each for found in candidates_of(case).families.values() for each in found))
