"""The SIMT mainloop with specialized warps, built for the CPU."""

import random
from dataclasses import replace

import pytest

from tests.candidates import candidates_for
from tests.emulated.emulator import SMALL, check, emulate
from tests.epilogue_cases import random_case
from tests.specialized_cases import MULTIPROCESSORS, SPECIALIZED, offer_to_any_problem, specialized

TARGET = replace(SMALL, multiprocessors=MULTIPROCESSORS)


@pytest.fixture(autouse=True)
def _any_problem(monkeypatch):
    offer_to_any_problem(monkeypatch)


def offered(case):
    return specialized(candidates_for(TARGET, case.function, **case.arguments()))


@pytest.mark.parametrize("name", SPECIALIZED)
def test_against_float64(name):
    case = SPECIALIZED[name]()
    for pick in random.Random(name).sample(offered(case), 2):
        check(case, target=TARGET, pick=pick)


@pytest.mark.parametrize("name", ["product", "after whole tiles", "in runs"])
def test_stream_k_sums_each_k_tile_once_and_its_shared_kernel_sums_alike(name):
    case = SPECIALIZED[name]()
    pick = next(each for each in offered(case) if each.stream_k)
    check(case, target=TARGET, pick=pick, size_class=0)


@pytest.mark.parametrize(("name", "size_class"), [("3x3, fused", 0), ("batched, odd sizes", -1)])
def test_sizes_as_arguments(name, size_class):
    case = SPECIALIZED[name]()
    check(case, target=TARGET, pick=offered(case)[0], size_class=size_class)


@pytest.mark.parametrize("reduces", [False, True])
def test_a_random_epilogue(reduces):
    case = random_case("many pixels", 0, reduces)
    memories = case.memories()
    emulate(case.function, **case.arguments(memories), target=TARGET, pick=offered(case)[0])
    case.check(memories)
