"""Every candidate, on shapes that end in the middle of a tile."""

import pytest

from tests.gpu.algorithms import families_of_this_gpu
from tests.gpu.running import candidates_of, check
from tests.hard_cases import MID_TILE
from tests.small_cases import ONE_IMAGE
from tests.wide_cases import MANY_TILES, PLAIN, WIDE_MID_TILE, WIDE_NON_FINITE

CASES = MID_TILE | WIDE_MID_TILE | MANY_TILES | ONE_IMAGE
WITH_EVERY_FMA = ("3x3", "product", "one image")


@pytest.mark.parametrize("name", CASES)
def test_every_candidate(name):
    case = CASES[name]()
    candidates = candidates_of(case)
    check(case, candidates.every(few_fma=name not in WITH_EVERY_FMA))
    assert candidates.least_workspace() == 0


NARROW = "3x3 under tf32, NHWC", "non-finite in bfloat16"
"""Their channels do not fill a cache line, so the gather GEMM serves them as well."""


@pytest.mark.parametrize(
    "name", [*PLAIN, *NARROW, "1x1 in bfloat16, NCHW, fused", "non-finite under auto"]
)
def test_the_cases_reach_every_family(name):
    """The other tests take the families that are offered, and would not miss one."""
    case = (WIDE_MID_TILE | WIDE_NON_FINITE | PLAIN)[name]()
    expected = families_of_this_gpu(under_auto="auto" in name)
    expected |= families_of_this_gpu(under_auto=True) if name in NARROW else set()
    assert set(candidates_of(case).families) == expected
