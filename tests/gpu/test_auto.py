"""`precision="auto"` keeps its promise in every family, and falls back only where it must."""

from functools import partial

import numpy as np
import pytest

import convkern as ck
from convkern.layers import suite
from convkern.runtime import driver
from tests import promise
from tests.candidates import family_of, is_fp16x3
from tests.gpu.algorithms import Candidates, families_of_this_gpu
from tests.gpu.memory import uploaded
from tests.gpu.running import result_of

FORMS = {
    "3x3, NCHW": promise.convolution,
    "strided 1x1, NHWC": partial(
        promise.convolution,
        x=(4, 136, 13, 15),
        w=(40, 136, 1, 1),
        stride=2,
        padding=0,
        layout="NHWC",
    ),
    "sgemm": promise.sgemm,
    "long sgemm": partial(promise.sgemm, k=4616, trans_b=True),
}
BATCH = 4


def fallbacks():
    return driver.device(0).fallbacks()


def favourites(trial):
    return Candidates(trial.function, uploaded(trial.arguments())).one_of_each_family()


def run(trial, algorithm):
    return result_of(trial.function, uploaded(trial.arguments()), algorithm)


def fallbacks_of(trial, algorithm):
    """Checks the promise, and counts the runs that warps have done again."""
    before = fallbacks()
    trial.check(run(trial, algorithm), algorithm)
    return fallbacks() - before


@pytest.mark.parametrize("form", FORMS)
def test_the_promise_holds_on_every_input(form):
    """The inputs share their kernels, so they are one test that lists all that fail."""
    algorithms, failures = [*favourites(FORMS[form](promise.ORDINARY)), None], []
    for name in promise.INPUTS:
        trial = FORMS[form](name)
        for algorithm in algorithms:
            try:
                trial.check(run(trial, algorithm), algorithm)
            except AssertionError as error:
                failures.append(str(error))
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("form", ["3x3, NCHW", "sgemm"])
def test_a_call_that_falls_back_counts_the_same_each_time_and_leaves_no_trace(form):
    ordinary, shuffled = FORMS[form](promise.ORDINARY), FORMS[form](promise.SHUFFLED)
    algorithms = favourites(ordinary)
    assert set(map(family_of, algorithms)) == families_of_this_gpu(under_auto=True)
    for algorithm in algorithms:
        counts = [
            fallbacks_of(each, algorithm) for each in (ordinary, shuffled, shuffled, ordinary)
        ]
        assert counts == [0, counts[1], counts[1], 0], algorithm
        assert bool(counts[1]) == is_fp16x3(algorithm), algorithm


@pytest.mark.parametrize("sparse", [0, 1], ids=["x", "dy"])
def test_zeros_of_a_wgrad_fall_back_only_if_they_have_lost_a_term(sparse, monkeypatch):
    for pixel in promise.LOST_PIXELS:
        trial = promise.sparse_channel(monkeypatch, sparse, pixel)
        offered = Candidates(trial.function, uploaded(trial.arguments())).families
        for family in families_of_this_gpu(under_auto=True) - {"Simt"}:
            algorithm = next(filter(is_fp16x3, offered[family]))
            fell_back = fallbacks_of(trial, algorithm) > 0
            assert fell_back == (pixel == promise.BESIDE_THE_OUTLIER), f"{pixel}: {algorithm}"


@pytest.mark.parametrize("layer", suite("resnet50"), ids=lambda layer: layer.name)
def test_resnet_is_accurate_with_no_fallback(layer):
    x, w, _ = layer.shapes
    trial = promise.convolution(
        promise.ORDINARY, (BATCH, *x[1:]), w, stride=layer.stride, padding=layer.pad
    )
    # The library's own choice at so small a batch may be one that has no guard.
    candidates = Candidates(trial.function, uploaded(trial.arguments()))
    guarded = set(candidates.families) - {"Simt"}
    for algorithm in [*candidates.one_of_each_family(among=guarded or None), None]:
        before = fallbacks()
        result = run(trial, algorithm)
        assert fallbacks() == before, algorithm
        assert trial.relative_error(result) < promise.ORDINARY_ERROR, algorithm
        trial.check(result, algorithm)


def test_one_outlier_leaves_the_other_filters_as_accurate_as_they_were():
    x, w = np.full((16, 128, 28, 28), 1.7, np.float32), np.full((128, 128, 3, 3), 1.45, np.float32)
    exact = 128 * 9 * np.float64(x.flat[0]) * np.float64(w.flat[0])
    w[0, 5, 0, 0] = 1.45e7
    y = result_of(ck.conv2d, uploaded({"x": x, "w": w, "padding": 1}))
    assert np.sqrt(np.mean((y[:, 1:, 1:-1, 1:-1] / exact - 1) ** 2)) < 1.2e-6  # That of "ieee".
