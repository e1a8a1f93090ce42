"""The check of the promise of "auto" passes what keeps it, and catches what does not."""

import numpy as np
import pytest

import convkern as ck
from tests import promise, reference


def product_of(a, b):
    a, b = np.float32(a), np.float32(b)
    return promise.Trial("given matrices", ck.sgemm, {"a": a, "b": b}, {}, a, b, 1)


def split_with_one_scale(matrix):
    """What is left of a matrix as two float16 halves, scaled by its largest magnitude."""
    scale = 2.0 ** (14 - np.ceil(np.log2(abs(matrix).max())))
    scaled = np.float64(matrix) * scale
    high = np.float64(np.float16(scaled))
    return (high + np.float16(scaled - high)) / scale


@pytest.mark.parametrize("make", [promise.convolution, promise.sgemm])
@pytest.mark.parametrize("name", promise.INPUTS)
def test_the_cpu_path_keeps_the_promise(make, name):
    trial = make(name)
    trial.check(trial.function(**trial.arguments()))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_convolution_is_seen_as_pixels_by_channels(layout):
    trial = promise.convolution(promise.ORDINARY, w=(5, 64, 3, 2), stride=2, layout=layout)
    result = np.float32(reference.conv2d(**trial.arrays, **trial.settings))
    assert trial.expected.shape == (4 * 4 * 5, 5)
    assert 0 < trial.relative_error(result) < 6e-8


def test_transposed_matrices_have_the_same_product():
    trial = promise.sgemm(promise.ORDINARY, trans_a=True, trans_b=True)
    assert trial.relative_error(ck.sgemm(**trial.arguments())) < promise.ORDINARY_ERROR


@pytest.mark.parametrize(
    ("name", "line", "index"),
    [
        ("images scaled 1e-10 to 1e10", "row", np.s_[3]),
        ("filters scaled 1e-10 to 1e10", "column", np.s_[:, 3]),
    ],
)
def test_one_faint_line_that_is_a_little_off_is_caught(name, line, index):
    trial = promise.sgemm(name)
    result = np.float32(trial.expected)
    result[index] *= 1 + 1e-6
    trial.check(result)
    result[index] *= 1 + 3e-6
    assert trial.relative_error(result) < 1e-7
    with pytest.raises(AssertionError, match=f"1 of .* {line} 3 is off"):
        trial.check(result)


@pytest.mark.parametrize(
    ("name", "value"),
    [(promise.ORDINARY, np.nan), (promise.ORDINARY, np.inf), ("zero values", 1e-45)],
)
def test_one_stray_value_is_caught(name, value):
    trial = promise.sgemm(name)
    result = np.float32(trial.expected)
    result[5, 7] = value
    with pytest.raises(AssertionError, match="row 5 is off"):
        trial.check(result)


@pytest.mark.parametrize(
    "name", ["one value 1e12 times the rest", "regions scaled 1e-10 to 1e10", promise.SHUFFLED]
)
def test_a_split_with_one_scale_for_each_tensor_is_caught(name):
    def result_of(trial):
        return np.float32(split_with_one_scale(trial.left) @ split_with_one_scale(trial.right))

    ordinary, strained = promise.sgemm(promise.ORDINARY), promise.sgemm(name)
    ordinary.check(result_of(ordinary))
    with pytest.raises(AssertionError, match="break the promise"):
        strained.check(result_of(strained))


def test_a_sum_that_cancels_is_judged_by_the_scale_of_its_terms():
    trial = product_of([[3, 4, -3, -4]], np.ones((4, 1)))
    limit = 2e-6 * np.sqrt(50)
    trial.check(np.float32([[0.99 * limit]]))
    with pytest.raises(AssertionError, match="break the promise"):
        trial.check(np.float32([[1.01 * limit]]))


def test_twice_the_error_of_a_plain_sum_is_allowed():
    """A plain sum loses each of the 1000 ones."""
    trial = product_of([[2**24, *[1] * 1000]], np.ones((1001, 1)))
    trial.check(np.float32([[2**24 - 1000]]))
    with pytest.raises(AssertionError, match="break the promise"):
        trial.check(np.float32([[2**24 - 1002]]))
