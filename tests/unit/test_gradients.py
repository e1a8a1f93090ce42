"""The gradients and the transposed convolution on the CPU path, and their arguments."""

import numpy as np
import pytest

import convkern as ck
from convkern.cpu import tiling
from convkern.ops.public import call_of
from tests.gradient_cases import (
    GRADIENT_HARD_CASES,
    GRADIENT_NON_FINITE,
    check_adjoints,
    random_gradients,
)

CASES = GRADIENT_HARD_CASES | GRADIENT_NON_FINITE


def ones(*shape):
    return np.ones(shape, np.float32)


def check(case):
    memories = case.memories()
    case.function(**case.arguments(memories))
    case.check(memories)


@pytest.mark.parametrize(("make", "seed"), random_gradients(60, 60, 40, 10))
def test_random_case(make, seed, monkeypatch):
    if seed % 4 == 3:
        monkeypatch.setattr(tiling, "TILE_ELEMENTS", 3000)
    check(make(seed))


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name):
    check(CASES[name]())


@pytest.mark.parametrize("seed", range(20))
def test_adjoints(seed):
    check_adjoints(seed, lambda function, **arguments: function(**arguments))


def test_a_transposed_convolution_by_hand():
    x, w = np.float32([[[[1, 10]]]]), np.float32([[[[1, 2, 3]]]])
    y = ck.conv_transpose2d(x, w, np.float32([100]), (1, 2), (0, 1), (0, 1))
    assert y.tolist() == [[[[102, 113, 120, 130]]]]


@pytest.mark.parametrize("taps", [1, 2, 3, 4])
def test_same_padding_enlarges_by_the_stride(taps):
    y = ck.conv_transpose2d(ones(1, 2, 5, 6), ones(2, 3, taps, taps), stride=(2, 3), padding="same")
    assert y.shape == (1, 3, 10, 18)


def test_a_gradient_has_the_memory_order_of_dy():
    x, w, dy = ones(2, 4, 6, 6), ones(8, 4, 3, 3), ones(2, 4, 4, 8).transpose(0, 3, 1, 2)
    for result in (ck.conv2d_grad_input(x.shape, w, dy), ck.conv2d_grad_weight(x, w.shape, dy)):
        assert result.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize(("taps", "stride"), [(3, 2), (4, 2), (7, 2), (11, 4), (16, 16), (1, 2)])
def test_a_strided_input_gradient_sums_no_inserted_zeros(taps, stride):
    """Only the windows that reach over the edges add to the direct algorithm's count."""
    size, outputs = 399 * stride + taps, 400
    dy = np.broadcast_to(np.float32(0), (1, 8, outputs, outputs))
    call = call_of(ck.conv2d_grad_input, (1, 4, size, size), ones(8, 4, taps, taps), dy, stride)
    problem = call.describe().problem
    assert problem.flops <= sum(part.flops for part in problem.parts) < 1.02 * problem.flops


def test_the_input_gradient_of_a_filter_as_large_as_the_image_is_a_plain_product():
    dy = ones(5, 1, 1, 7).transpose(0, 3, 1, 2)
    w = np.ones((7, 4, 4, 32), np.float16).transpose(0, 3, 1, 2)
    c = (
        call_of(ck.conv2d_grad_input, (5, 32, 4, 4), w, np.float16(dy))
        .describe()
        .problem.contraction
    )
    assert [[c.sizes[axis] for axis in axes] for axes in (c.m_axes, c.n_axes, c.k_axes)] == [
        [5],
        [512],
        [7],
    ]


def test_a_filters_nan_stays_within_a_single_window():
    w = ones(1, 1, 3, 3)
    w[0, 0, 0, 0] = np.nan
    dx = ck.conv2d_grad_input((1, 1, 7, 7), w, ones(1, 1, 1, 1), stride=7)
    assert np.argwhere(np.isnan(dx)).tolist() == [[0, 0, 0, 0]]


X, W, DY = ones(2, 4, 8, 8), ones(6, 4, 3, 3), ones(2, 6, 6, 6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: ck.conv2d_grad_input(X.shape, W, DY, padding=1),
            ValueError,
            r"dy.*\(2, 6, 8, 8\)",
        ),
        (lambda: ck.conv2d_grad_weight(X, W.shape, DY[0]), ValueError, r"dy.*\(2, 6, 6, 6\)"),
        (lambda: ck.conv2d_grad_weight(X, W.shape, DY, 2), ValueError, r"dy.*\(2, 6, 3, 3\)"),
        (lambda: ck.conv2d_grad_input(X, W, DY), TypeError, "x_shape"),
        (lambda: ck.conv2d_grad_input((2, 4, 8, -8), W, DY), ValueError, "x_shape"),
        (lambda: ck.conv2d_grad_input((2.0, 4, 8, 8), W, DY), TypeError, "x_shape"),
        (lambda: ck.conv2d_grad_weight(X, (6, 4, 3), DY), ValueError, "w_shape"),
        (lambda: ck.conv2d_grad_weight(X, W.shape, np.float16(DY)), TypeError, "dy has dtype"),
        (lambda: ck.conv2d_grad_weight(X, W.shape, DY, out=X), ValueError, r"out.*\(6, 4, 3, 3\)"),
        (lambda: ck.conv2d_grad_bias(DY[0, 0]), ValueError, "dy must have 3 or 4 axes"),
        (lambda: ck.conv2d_grad_bias(DY, layout="NWC"), ValueError, "layout"),
        (lambda: ck.conv_transpose2d(DY, W, None, 2, 0, 2), ValueError, "output_padding"),
        (lambda: ck.conv_transpose2d(DY, W, output_padding=-1), ValueError, "output_padding"),
        (lambda: ck.conv_transpose2d(X, W), ValueError, "4 channels of x"),
        (lambda: ck.conv_transpose2d(DY, W, groups=4), ValueError, "groups=4"),
        (lambda: ck.conv_transpose2d(DY, W, padding=4), ValueError, r"size \(0, 0\)"),
        (lambda: ck.conv_transpose2d(DY, W, ones(6)), ValueError, r"bias.*\(4,\)"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
