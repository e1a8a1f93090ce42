"""A third axis, long rows and taps in the padding, built for the CPU."""

from dataclasses import replace

import numpy as np
import pytest

from convkern.ops.conv import problem as conv_problem
from convkern.ops.public import call_of
from convkern.tuning.check import Judge
from tests import promise
from tests.candidates import by_family, candidates_for
from tests.emulated.emulator import SMALL, check, emulate, run
from tests.gather_cases import offer_every_variant
from tests.window_cases import DIRECTIONS, TURNS, WINDOW_TRIALS, WINDOWS, those_that


@pytest.fixture(autouse=True)
def _every_variant(monkeypatch):
    offer_every_variant(monkeypatch)


@pytest.mark.parametrize("name", WINDOWS)
def test_case(name):
    make, wanted = WINDOWS[name]
    case = make()
    pick = those_that(wanted, case.function, case.arguments(), SMALL)[-1]
    check(case, target=SMALL, pick=pick, size_class=0)


@pytest.mark.parametrize("name", TURNS)
def test_splits_that_take_turns(name):
    (make, wanted), target = TURNS[name], replace(SMALL, multiprocessors=4)
    case = make()
    pick = those_that(wanted, case.function, case.arguments(), target)[0]
    check(case, target=target, pick=pick, size_class=0)


@pytest.mark.parametrize("layer", WINDOW_TRIALS)
def test_the_promise_of_auto(layer):
    make, wanted = WINDOW_TRIALS[layer]
    trials = [*map(make, promise.INPUTS)]
    pick = those_that(wanted, trials[0].function, trials[0].arguments(), SMALL)[0]
    for trial in trials:
        trial.check(emulate(trial.function, **trial.arguments(), target=SMALL, pick=pick), pick)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_taps_that_never_meet_the_image_are_left_out(direction, monkeypatch):
    monkeypatch.setattr(conv_problem, "WORTH_A_LAUNCH", 1)
    settings = {"padding": (1, 1, 12), "dilation": (1, 1, 12)}
    case = DIRECTIONS[direction]((2, 16, 1, 5, 9), (24, 16, 3, 3, 3), np.float16, **settings)
    problem = call_of(case.function, **case.arguments()).describe().problem
    assert sum(part.implicit_gemm.flops for part in problem.parts) == problem.flops // 9
    for first, *_ in by_family(candidates_for(SMALL, case.function, **case.arguments())).values():
        check(case, target=SMALL, pick=first)


def test_the_check_of_a_cropped_weight_gradient_covers_its_zeros(monkeypatch):
    monkeypatch.setattr(conv_problem, "WORTH_A_LAUNCH", 1)
    case = DIRECTIONS["weight"]((2, 16, 1, 5, 9), (24, 16, 3, 3, 3), padding=1)
    arguments = case.arguments()
    problem = call_of(case.function, **arguments).describe().problem
    assert len(problem.parts) == 2
    judge, wrong = Judge(problem, SMALL, "auto"), np.float32(case.expected)
    wrong[0, 0, 0, 0, 0] = 777
    verdict = np.zeros(judge.verdict_bytes, np.uint8)
    arrays = {"x": arguments["x"], "dy": arguments["dy"], "out": wrong, "verdict": verdict}
    run(judge.program, arrays, writable=["verdict"])
    assert judge.fault(verdict.tobytes()).startswith("1 of ")
