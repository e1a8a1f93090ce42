"""Each form of the gather GEMM, against float64 between guard bands."""

from dataclasses import replace

import pytest

from convkern.ops import dispatch
from convkern.runtime import driver
from tests import promise
from tests.gather_cases import GATHERED, STREAMED, TRIALS, covering, offer_every_variant
from tests.gpu.algorithms import Candidates, target
from tests.gpu.memory import uploaded
from tests.gpu.running import candidates_of, check, result_of


@pytest.fixture(autouse=True)
def _every_variant(monkeypatch):
    if not target().features.mma_lanes:
        pytest.skip("this GPU lacks mma.sync")
    offer_every_variant(monkeypatch)


@pytest.fixture(params=[None, 1], ids=["own core", "mma.sync"])
def few(request, monkeypatch):
    """How many variants to run. A GPU that has wgmma can run the portable core too."""
    if request.param:
        portable = replace(target(), name=f"{target().name} without wgmma")
        vars(portable)["features"] = target().features._replace(wgmma_lanes=0)
        monkeypatch.setattr(driver.device(0), "target", portable)
        monkeypatch.setattr(dispatch, "_runners", {})
    return request.param


@pytest.mark.parametrize("layer", TRIALS)
def test_the_promise_of_auto(layer, few):
    trials = [*map(TRIALS[layer], promise.INPUTS)]
    candidates = Candidates(trials[0].function, uploaded(trials[0].arguments()))
    for algorithm in covering(candidates.families["GatherGemm"])[:few]:
        for trial in trials:
            result = result_of(trial.function, uploaded(trial.arguments()), algorithm)
            trial.check(result, algorithm)


@pytest.mark.parametrize("name", GATHERED)
def test_case(name, few):
    case = GATHERED[name]()
    check(case, covering(candidates_of(case).families["GatherGemm"])[:few])


@pytest.mark.parametrize("name", STREAMED)
def test_stream_k(name, monkeypatch):
    monkeypatch.setattr(driver.device(0), "target", replace(target(), multiprocessors=5))
    monkeypatch.setattr(dispatch, "_runners", {})
    case = STREAMED[name]()
    streamed = [each for each in candidates_of(case).families["GatherGemm"] if each.stream_k]
    check(case, [streamed[0], streamed[-1]])
