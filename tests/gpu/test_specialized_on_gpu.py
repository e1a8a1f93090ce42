"""The SIMT mainloop with specialized warps, against float64 between guard bands."""

from dataclasses import replace

import pytest

import convkern as ck
from convkern.ops import dispatch
from convkern.runtime import driver
from tests.epilogue_cases import random_case
from tests.gpu.algorithms import Candidates, target
from tests.gpu.memory import cupy, guarded_allocations
from tests.gpu.running import ANY_WORKSPACE, candidates_of, check
from tests.specialized_cases import MULTIPROCESSORS, SPECIALIZED, offer_to_any_problem, specialized


@pytest.fixture(autouse=True)
def _any_problem(monkeypatch):
    if not target().features.wgmma_lanes:
        pytest.skip("this GPU cannot move registers between warps")
    few = replace(target(), multiprocessors=MULTIPROCESSORS)
    monkeypatch.setattr(driver.device(0), "target", few)
    monkeypatch.setattr(dispatch, "_runners", {})
    offer_to_any_problem(monkeypatch)


@pytest.mark.parametrize("name", SPECIALIZED)
def test_each_tile_and_each_kind_of_split(name):
    case = SPECIALIZED[name]()
    algorithms = specialized(candidates_of(case).families["Simt"])
    assert len(algorithms) >= 2
    check(case, algorithms)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_epilogue(seed):
    case = random_case("many pixels", 100 + seed, reduces=seed % 2)
    memories = {each: cupy.asarray(memory) for each, memory in case.memories().items()}
    arguments = case.arguments(memories, cupy)
    algorithm = specialized(Candidates(case.function, arguments).families["Simt"])[0]
    with guarded_allocations(algorithm), ck.options(workspace_limit=ANY_WORKSPACE):
        case.function(**arguments, algorithm=algorithm)
    case.check({each: memory.get() for each, memory in memories.items()}, algorithm)
