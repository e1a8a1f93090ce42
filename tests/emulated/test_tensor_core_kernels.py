"""Both tensor-core families, the split of float32 and its guard, built for the CPU."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from convkern.jit.render import lower
from convkern.kernels.gemm import sm90_wgmma
from convkern.kernels.gemm.sm80_mma import Sm80Mma
from convkern.kernels.gemm.sm90_wgmma import Sm90Wgmma
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from tests import promise, reference
from tests.candidates import options_of, program_of
from tests.emulated.emulator import SMALL, check, emulate, variable
from tests.guarded import Placement
from tests.hard_cases import conv2d, matmul
from tests.wide_cases import WIDE_HARD_CASES, WIDE_MID_TILE, WIDE_NON_FINITE

A10 = TARGETS[86]
"""It has little shared memory, and no `stmatrix`."""
CASES = WIDE_MID_TILE | WIDE_NON_FINITE | WIDE_HARD_CASES
del CASES["fallback with the residual in place"]  # The runner makes a copy for that.


def offered(function, arguments, target):
    """The problem, and its candidates."""
    call = call_of(function, **arguments)
    problem = call.describe().problem
    return problem, heuristic.candidates(problem, target, options_of(call))


def check_one_of_each(name, target, size_class=None):
    case, rng = CASES[name](), random.Random(name)
    _, algorithms = offered(case.function, case.arguments(), target)
    kinds = [[each for each in algorithms if type(each) is kind] for kind in (Sm80Mma, Sm90Wgmma)]
    assert kinds[0]
    for kind in filter(None, kinds):
        check(case, target=target, pick=rng.choice(kind), size_class=size_class)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check_one_of_each(name, SMALL)


@pytest.mark.parametrize("name", list(WIDE_MID_TILE)[::2])
def test_case_with_sizes_as_arguments(name):
    check_one_of_each(name, SMALL, size_class=0)


@pytest.mark.parametrize("name", list(WIDE_MID_TILE)[1::2])
def test_case_on_an_older_gpu(name):
    check_one_of_each(name, A10)


@pytest.mark.parametrize("multicast", ["", "a", "b"])
@pytest.mark.parametrize("swap_ab", [False, True])
@pytest.mark.parametrize("strips", [False, True])
def test_each_arrangement_of_sm90_wgmma(monkeypatch, strips, swap_ab, multicast):
    monkeypatch.setattr(sm90_wgmma, "MOST_CANDIDATES", None)
    padding = (1, 0), (1, 2)
    case = conv2d((5, 72, 11, 14), (264, 72, 2, 3), np.float16, padding=padding, dilation=(1, 2))
    target = replace(H100, multiprocessors=4)
    _, algorithms = offered(case.function, case.arguments(), target)
    arranged = [
        each
        for each in algorithms
        if type(each) is Sm90Wgmma
        and (each.strips, each.swap_ab, each.multicast) == (strips, swap_ab, multicast)
    ]
    if strips and multicast == "ab"[swap_ab]:
        assert not arranged, "a strip cannot be copied in halves"
    else:
        check(case, target=target, pick=max(arranged, key=lambda each: each.split_k))


@pytest.mark.parametrize("kind", [Sm80Mma, Sm90Wgmma])
def test_a_single_image_with_tiles_past_its_end(kind):
    case = conv2d((1, 67, 12, 9), (45, 67, 3, 3), np.float16, stride=(3, 1), padding=1)
    _, algorithms = offered(case.function, case.arguments(), SMALL)
    check(case, target=SMALL, pick=max((a for a in algorithms if type(a) is kind), key=repr))


def fallbacks_of(trial, kind, split=False, size_class=None):
    """Checks the promise, and counts the fallbacks."""
    problem, algorithms = offered(trial.function, trial.arguments(), H100)
    splits = (each for each in algorithms if type(each) is kind and each.math == "fp16x3")
    pick = next(each for each in splits if (each.split_k > 1) == split)
    program = program_of(pick, problem, H100, size_class)
    assert program.may_write_twice
    counter = variable(
        next(x for x in lower(program).kernels if x.name == "simt_gemm"), "fallbacks"
    )
    counter.value = 0
    result = emulate(trial.function, **trial.arguments(), pick=pick, size_class=size_class)
    trial.check(result, str(pick))
    if trial.name == promise.ORDINARY:
        assert trial.relative_error(result) < promise.ORDINARY_ERROR
    return counter.value


@pytest.mark.parametrize("kind", [Sm80Mma, Sm90Wgmma])
@pytest.mark.parametrize("make", [promise.convolution, promise.sgemm])
@pytest.mark.parametrize("name", promise.INPUTS)
def test_the_promise_of_auto(name, make, kind):
    assert fallbacks_of(make(name), kind) <= 1


@pytest.mark.parametrize("kind", [Sm80Mma, Sm90Wgmma])
@pytest.mark.parametrize("name", promise.INPUTS)
def test_the_promise_in_a_weight_gradient(name, kind):
    fallbacks = fallbacks_of(promise.weight_gradient(name), kind)
    known = {promise.ORDINARY: 0, promise.NEARLY_DEAD: 0, promise.INVERSE_IMAGES: 1}
    assert fallbacks == known.get(name, fallbacks)


def test_a_sum_whose_only_terms_were_lost_is_not_taken_for_an_empty_one(monkeypatch):
    def inputs(x, dy):
        x[1:, 0], dy[0] = 0, 1e-14 * dy[0]
        return x, dy

    monkeypatch.setitem(promise.INPUTS, "lost terms", inputs)
    assert fallbacks_of(promise.weight_gradient("lost terms"), Sm90Wgmma) == 1


@pytest.mark.parametrize("sparse", [0, 1], ids=["x", "dy"])
@pytest.mark.parametrize("pixel", promise.LOST_PIXELS)
@pytest.mark.parametrize("size_class", [None, 0])
def test_zeros_fall_back_only_if_they_have_a_term(sparse, pixel, size_class, monkeypatch):
    trial = promise.sparse_channel(monkeypatch, sparse, pixel)
    assert fallbacks_of(trial, Sm90Wgmma, split=True, size_class=size_class) == bool(pixel)


@pytest.mark.parametrize("kind", [Sm80Mma, Sm90Wgmma])
def test_terms_that_round_alike_and_cancel_do_not_give_0(kind):
    arguments = promise.lost_terms()
    _, algorithms = offered(ck.conv2d_grad_weight, arguments, H100)
    pick = next(each for each in algorithms if type(each) is kind and each.math == "fp16x3")
    result = emulate(ck.conv2d_grad_weight, **arguments, pick=pick)
    np.testing.assert_allclose(result[:, 0], 0.1, rtol=1e-6)


@pytest.mark.parametrize(
    ("outlier", "values"), [(1e10, [1, 1.01]), (33e3, [0.3337, 0.3337, 0.6674])]
)
def test_faint_values_that_cancel(outlier, values, monkeypatch):
    """The outlier, which sets the scale, meets only zeros."""

    def inputs(x, dy):
        x[:, 0], dy[:] = np.resize(values, x.shape[-1]), 1
        dy[..., len(values) - 1 :: len(values)] = -1
        dy[0], x[0, 0, 5, 5] = 0, outlier
        return x, dy

    monkeypatch.setitem(promise.INPUTS, "cancelling", inputs)
    assert fallbacks_of(promise.weight_gradient("cancelling", (4, 12, 32, 36)), Sm90Wgmma) == 1


def test_the_fallback_of_a_long_sum_is_split_too():
    trial = promise.weight_gradient(promise.INVERSE_IMAGES, (4, 12, 64, 64))
    assert fallbacks_of(trial, Sm90Wgmma, split=True) == 1


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(("name", "count"), [(promise.ORDINARY, 0), (promise.SHUFFLED, 1)])
def test_only_faint_values_that_count_cause_a_fallback(name, count, split):
    assert fallbacks_of(promise.convolution(name), Sm80Mma, split) == count


def test_dead_channels_and_blank_images_cause_no_fallback():
    """Trained networks have weights and whole filters that have decayed to nearly nothing."""
    trial = promise.convolution(promise.ORDINARY)
    x, w = trial.arrays["x"], trial.arrays["w"]
    x[1] = 0
    w[:, ::3] *= 1e-20
    w[::5] *= 1e-9
    w[3] = 0
    problem, algorithms = offered(ck.conv2d, trial.arguments(), H100)
    pick = next(each for each in algorithms if type(each) is Sm90Wgmma)
    counter = variable(lower(heuristic.build(pick, problem, H100)).kernels[-1], "fallbacks")
    counter.value = 0
    result = emulate(ck.conv2d, **trial.arguments(), pick=pick)
    expected = ck.conv2d(np.float64(x), np.float64(w), padding=1)
    errors, norms = (np.sqrt((y**2).sum((0, 2, 3))) for y in (result - expected, expected))
    assert counter.value == 0
    assert (errors <= 1e-6 * norms).all()


SOBEL = np.array([[1, 2, 1], [0, 0, 0], [-1, -2, -1]])
CANCELLING = {
    "an edge filter on every channel": (3, lambda x, w: (1 + x / 10, 0 * w + SOBEL / len(w[0]))),
    "equal values against weights of mean 0": (
        1,
        lambda x, w: (
            0 * x + abs(x[:, :1]) + 1,
            0 * w + np.resize([0.1, 0.2, -0.7, 0.4], (len(w[0]), 1, 1)),
        ),
    ),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_equal_rounding_errors_do_not_pile_up(monkeypatch, name):
    taps, make = CANCELLING[name]
    monkeypatch.setitem(promise.INPUTS, name, make)
    channels = 4608 // taps**2
    trial = promise.convolution(name, (1, channels, 8, 8), (16, channels, taps, taps), padding=0)
    assert fallbacks_of(trial, Sm90Wgmma) == 0


def test_few_filters_cause_no_fallback(monkeypatch):
    """A GELU leaves many faint values, and one result of a row may be small by chance."""
    name, gelu = "after a GELU", reference.ACTIVATIONS["gelu"]
    monkeypatch.setitem(promise.INPUTS, name, lambda x, w: (gelu(3 * x), w))
    assert fallbacks_of(promise.convolution(name, (1, 128, 40, 40), (3, 128, 3, 3)), Sm90Wgmma) == 0


@pytest.mark.parametrize(
    ("make", "size_class"),
    [
        (partial(matmul, (40, 76), (76, 48), np.float16), -1),
        (
            partial(
                conv2d,
                (2, 9, 9, 8),
                (16, 3, 3, 8),
                np.float16,
                {"w": Placement(repeated=1)},
                padding=1,
                layout="NHWC",
            ),
            None,
        ),
    ],
    ids=["a depth that varies", "filters that repeat along a tap"],
)
def test_sm80_mma_always_has_vectors_to_copy(make, size_class):
    case = make()
    _, algorithms = offered(case.function, case.arguments(), A10)
    check(
        case,
        target=A10,
        pick=next(a for a in algorithms if type(a) is Sm80Mma),
        size_class=size_class,
    )
