"""Each form of the gather GEMM, built for the CPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from convkern.arch.target import TARGETS
from tests import promise
from tests.candidates import candidates_for
from tests.emulated.emulator import SMALL, check_with_no_fallback, emulate
from tests.gather_cases import GATHERED, STREAMED, TRIALS, covering, offer_every_variant

PORTABLE = replace(TARGETS[80], multiprocessors=2)


@pytest.fixture(autouse=True)
def _every_variant(monkeypatch):
    offer_every_variant(monkeypatch)


@pytest.mark.parametrize("layer", TRIALS)
def test_the_promise_of_auto(layer):
    """The inputs share their kernels, so they are one test that lists all that fail."""
    trials, failures = [*map(TRIALS[layer], promise.INPUTS)], []
    for pick in covering(candidates_for(SMALL, trials[0].function, **trials[0].arguments())):
        for trial in trials:
            try:
                result = emulate(trial.function, **trial.arguments(), target=SMALL, pick=pick)
                trial.check(result, pick)
            except AssertionError as error:
                failures.append(str(error))
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", GATHERED)
def test_case(name):
    case = GATHERED[name]()
    for pick in covering(candidates_for(SMALL, case.function, **case.arguments())):
        check_with_no_fallback(case, SMALL, pick)


@pytest.mark.parametrize("name", GATHERED)
def test_case_on_the_portable_core_with_sizes_as_arguments(name):
    case = GATHERED[name]()
    pick = covering(candidates_for(PORTABLE, case.function, **case.arguments()))[0]
    check_with_no_fallback(case, PORTABLE, pick, size_class=0)


def test_a_shared_kernel_keeps_a_halo_that_has_no_taps_along_the_rows():
    case = GATHERED["wgrad of one column of taps"]()
    for pick in covering(candidates_for(SMALL, case.function, **case.arguments())):
        check_with_no_fallback(case, SMALL, pick, size_class=0)


@pytest.mark.parametrize("layer", TRIALS)
def test_shared_kernels_fall_back_alike(layer):
    """Its inputs make some warps fall back, so a warp must have the same results in both."""
    trial = TRIALS[layer]("sparse, with a scale for each element")
    for pick in covering(candidates_for(SMALL, trial.function, **trial.arguments())):
        run = partial(emulate, trial.function, **trial.arguments(), target=SMALL, pick=pick)
        assert np.array_equal(run().copy(), run(size_class=0)), pick


@pytest.mark.parametrize("name", STREAMED)
def test_stream_k_sums_each_k_tile_once_and_its_shared_kernel_sums_alike(name):
    case, target = STREAMED[name](), replace(SMALL, multiprocessors=5)
    offered = candidates_for(target, case.function, **case.arguments())
    streamed = [each for each in offered if getattr(each, "stream_k", 0)]
    for pick in {each.split_k > 1: each for each in reversed(streamed)}.values():
        check_with_no_fallback(case, target, pick)
        run = partial(emulate, case.function, **case.arguments(), target=target, pick=pick)
        assert np.array_equal(run().copy(), run(size_class=0)), pick
    assert streamed
