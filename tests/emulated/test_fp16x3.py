"""float32 from three products of float16, with its guard and its fallback, built for the CPU."""

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from tests import promise, reference
from tests.candidates import candidates_for, is_fp16x3
from tests.emulated.emulator import emulate, fallback_counter

pytestmark = pytest.mark.parametrize("target", [H100, TARGETS[80]], ids=["wgmma", "mma.sync"])


def result_and_fallbacks(function, arguments, target, split=None, size_class=None):
    """From the first candidate, or the first with or without split-K, as `split` says."""
    offered = filter(is_fp16x3, candidates_for(target, function, **arguments))
    pick = next(each for each in offered if split in (None, each.split_k > 1))
    counter = fallback_counter(function, arguments, target, pick, size_class)
    result = emulate(function, **arguments, target=target, pick=pick, size_class=size_class)
    return result, counter.value


def fallbacks_of(trial, target, **how):
    """Checks the promise, and counts the runs that warps have done again."""
    result, fallbacks = result_and_fallbacks(trial.function, trial.arguments(), target, **how)
    trial.check(result)
    if trial.name == promise.ORDINARY:
        assert trial.relative_error(result) < promise.ORDINARY_ERROR
    return fallbacks


@pytest.mark.parametrize("make", [promise.convolution, promise.sgemm])
@pytest.mark.parametrize("name", promise.INPUTS)
def test_the_promise_of_auto(name, make, target):
    fallbacks = fallbacks_of(make(name), target)
    assert name != promise.ORDINARY or not fallbacks


@pytest.mark.parametrize("name", promise.INPUTS)
def test_the_promise_in_a_weight_gradient(name, target):
    fell_back = fallbacks_of(promise.weight_gradient(name), target) > 0
    known = {promise.ORDINARY: False, promise.NEARLY_DEAD: False, promise.INVERSE_IMAGES: True}
    assert fell_back == known.get(name, fell_back)


def test_a_sum_whose_only_terms_were_lost_is_not_taken_for_an_empty_one(target, monkeypatch):
    def inputs(x, dy):
        x[1:, 0], dy[0] = 0, 1e-14 * dy[0]
        return x, dy

    monkeypatch.setitem(promise.INPUTS, "lost terms", inputs)
    assert fallbacks_of(promise.weight_gradient("lost terms"), target) > 0


@pytest.mark.parametrize("sparse", [0, 1], ids=["x", "dy"])
@pytest.mark.parametrize("pixel", promise.LOST_PIXELS)
@pytest.mark.parametrize("size_class", [None, 0])
def test_zeros_fall_back_only_if_they_have_lost_a_term(
    sparse, pixel, size_class, target, monkeypatch
):
    trial = promise.sparse_channel(monkeypatch, sparse, pixel)
    fallbacks = fallbacks_of(trial, target, split=True, size_class=size_class)
    assert bool(fallbacks) == (pixel == promise.BESIDE_THE_OUTLIER)


def test_terms_that_round_alike_and_cancel_do_not_give_0(target):
    result, _ = result_and_fallbacks(ck.conv2d_grad_weight, promise.lost_terms(), target)
    np.testing.assert_allclose(result[:, 0], 0.1, rtol=1e-6)


THIRDS = [0.3337, 0.3337, 0.6674]


@pytest.mark.parametrize(("outlier", "values"), [(1e10, [1, 1.01]), (33e3, THIRDS), (33e5, THIRDS)])
@pytest.mark.parametrize("blank", [np.s_[:], np.s_[:, 4:7, :12]], ids=["far", "near"])
def test_faint_values_that_cancel(outlier, values, blank, target, monkeypatch):
    """The outlier, which sets a scale, meets only zeros: a whole image of them, or a patch."""

    def inputs(x, dy):
        x[:, 0], dy[:] = np.resize(values, x.shape[-1]), 1
        dy[..., len(values) - 1 :: len(values)] = -1
        dy[0][blank], x[0, 0, 5, 5] = 0, outlier
        return x, dy

    monkeypatch.setitem(promise.INPUTS, "cancelling", inputs)
    fallbacks = fallbacks_of(promise.weight_gradient("cancelling", (4, 12, 32, 36)), target)
    assert bool(fallbacks) == (blank != np.s_[:] and outlier > 1e6)


@pytest.mark.parametrize("size", [64, 63])
def test_a_long_sum_falls_back_only_in_runs_that_span_two_images(size, target):
    trial = promise.weight_gradient(promise.INVERSE_IMAGES, (4, 12, size, size))
    assert bool(fallbacks_of(trial, target, split=True)) == (size == 63)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("name", [promise.ORDINARY, promise.SHUFFLED])
def test_only_faint_values_that_count_cause_a_fallback(name, split, target):
    fallbacks = fallbacks_of(promise.convolution(name), target, split=split)
    assert bool(fallbacks) == (name == promise.SHUFFLED)


def test_dead_channels_and_blank_images_cause_no_fallback(target):
    """Trained networks have weights and whole filters that have decayed to nearly nothing."""
    trial = promise.convolution(promise.ORDINARY)
    x, w = trial.arrays["x"], trial.arrays["w"]
    x[1] = 0
    w[:, ::3] *= 1e-20
    w[::5] *= 1e-9
    w[3] = 0
    result, fallbacks = result_and_fallbacks(ck.conv2d, trial.arguments(), target)
    expected = ck.conv2d(np.float64(x), np.float64(w), padding=1)
    errors, norms = (np.sqrt((y**2).sum((0, 2, 3))) for y in (result - expected, expected))
    assert fallbacks == 0
    assert (errors <= 1e-6 * norms).all()


SOBEL = np.array([[1, 2, 1], [0, 0, 0], [-1, -2, -1]])
CANCELLING = {
    "an edge filter on every channel": (3, lambda x, w: (1 + x / 10, 0 * w + SOBEL / len(w[0]))),
    "an uneven edge filter": (3, lambda x, w: (1.3 + x / 10, 0 * w + [[0.1], [0.2], [-0.3]])),
    "equal values against weights of mean 0": (
        1,
        lambda x, w: (
            0 * x + abs(x[:, :1]) + 1,
            0 * w + np.resize([0.1, 0.2, -0.7, 0.4], (len(w[0]), 1, 1)),
        ),
    ),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_equal_rounding_errors_do_not_pile_up(name, target, monkeypatch):
    taps, make = CANCELLING[name]
    monkeypatch.setitem(promise.INPUTS, name, make)
    channels = 4608 // taps**2
    trial = promise.convolution(name, (1, channels, 8, 8), (16, channels, taps, taps), padding=0)
    assert fallbacks_of(trial, target) == 0


def test_few_filters_cause_no_fallback(target, monkeypatch):
    """A GELU leaves many faint values, and one result of a row may be small by chance."""
    name, gelu = "after a GELU", reference.ACTIVATIONS["gelu"]
    monkeypatch.setitem(promise.INPUTS, name, lambda x, w: (gelu(3 * x), w))
    assert fallbacks_of(promise.convolution(name, (1, 128, 40, 40), (3, 128, 3, 3)), target) == 0
