"""Random and hard cases, with poisoned outputs and guard bands round every array."""

import pytest

from convkern.ops import dispatch
from convkern.ops.public import call_of
from convkern.ops.runners import DeviceRunner
from convkern.runtime import driver
from tests.candidates import options_of, program_of
from tests.gpu.memory import guarded_allocations
from tests.gpu.running import OnDevice, candidates_of, check
from tests.hard_cases import EXACT, GEOMETRIES, NON_FINITE
from tests.random_cases import random_cases
from tests.wide_cases import PLAIN, WIDE_HARD_CASES, WIDE_NON_FINITE

FIRST_SEED = 200
"""Past those of the emulator's tests."""


def check_with_sizes_as_arguments(case, shared, seed=None, among=None):
    """An `algorithm` argument would get the kernel for the exact sizes, so this goes beneath it."""
    candidates = candidates_of(case)
    for algorithm in candidates.one_of_each_family(seed, among=among):
        placed = OnDevice(case)
        call = call_of(case.function, **placed.arguments)
        program = program_of(algorithm, candidates.problem, driver.device(0).target, shared)
        runner = DeviceRunner(call, call.describe(), driver.device(0), algorithm, program)
        with guarded_allocations(algorithm):
            runner.run(call, dispatch.identify(call, options_of(call))[1])
        placed.check(algorithm)


@pytest.mark.parametrize(("make", "seed"), random_cases(18, 6, 6))
def test_random_case(make, seed):
    case = make(FIRST_SEED + seed)
    check(case, candidates_of(case).one_of_each_family(seed))


@pytest.mark.parametrize(("make", "seed"), random_cases(6, 2, 2))
def test_random_case_with_sizes_as_arguments(make, seed):
    check_with_sizes_as_arguments(make(2 * FIRST_SEED + seed), 0 if seed % 3 else -1, seed)


@pytest.mark.parametrize("name", GEOMETRIES | EXACT | WIDE_HARD_CASES)
def test_hard_case(name):
    case = (GEOMETRIES | EXACT | WIDE_HARD_CASES)[name]()
    check(case, [*candidates_of(case).one_of_each_family(), None])


@pytest.mark.parametrize("name", NON_FINITE | WIDE_NON_FINITE)
def test_non_finite_values_stay_put_in_every_family(name):
    case = (NON_FINITE | WIDE_NON_FINITE)[name]()
    check(case, candidates_of(case).one_of_each_family())


@pytest.mark.parametrize(
    "name", ["non-finite in bfloat16", "non-finite under auto", "product in float16"]
)
def test_wide_case_with_sizes_as_arguments(name):
    check_with_sizes_as_arguments((WIDE_NON_FINITE | PLAIN)[name](), -1)
