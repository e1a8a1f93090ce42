"""Convolution problems with one and three spatial axes, on the CPU and as kernels."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from convkern.arch.target import H100
from convkern.ops import dispatch
from convkern.ops.call import Call, Operation
from convkern.ops.conv import describe
from convkern.tuning import heuristic
from convkern.tuning.options import Options
from tests.emulated.emulator import run

GROUPS = 2
LAYERS = {
    # The layout, and along each axis the size, taps, stride, padding and dilation.
    1: ("NCW", [(19, 3, 2, 1, 2)]),
    3: ("NCDHW", [(6, 3, 2, 1, 1), (5, 2, 1, 0, 2), (7, 3, 1, 1, 1)]),
}


def reference(x, w, dy, axes):
    """The result and the three gradients, a tap at a time."""
    _, taps, strides, pads, gaps = zip(*axes, strict=True)
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *zip(pads, pads, strict=True)])
    y, dx, dw = np.zeros(dy.shape), np.zeros(padded.shape), np.zeros(w.shape)
    c, k = w.shape[1], len(w) // GROUPS
    for g, *tap in product(range(GROUPS), *map(range, taps)):
        steps = zip(tap, gaps, strides, dy.shape[2:], strict=True)
        pixels = (slice(r * gap, r * gap + n * step, step) for r, gap, step, n in steps)
        window, filters = (slice(None), slice(g * c, g * c + c), *pixels), slice(g * k, g * k + k)
        weights, gradient = w[filters, :, *tap], dy[:, filters]
        y[:, filters] += np.einsum("nc...,kc->nk...", padded[window], weights)
        dx[window] += np.einsum("nk...,kc->nc...", gradient, weights)
        summed = (0, *range(2, x.ndim))
        dw[filters, :, *tap] = np.tensordot(gradient, padded[window], (summed, summed))
    inside = (slice(pad, pad + size) for pad, size in zip(pads, x.shape[2:], strict=True))
    return y, dx[:, :, *inside], dw, dy.sum(summed)


def call_and_result(rank, direction):
    layout, axes = LAYERS[rank]
    sizes, taps, *sliding = zip(*axes, strict=True)
    outputs = [(n + 2 * pad - gap * (r - 1) - 1) // step + 1 for n, r, step, pad, gap in axes]
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    x, w, dy = normal((2, 6, *sizes)), normal((10, 3, *taps)), normal((2, 10, *outputs))
    y, dx, dw, db = reference(x, w, dy, axes)
    settings = *sliding, GROUPS, layout
    arrays, settings, result = {
        "fprop": (dict(x=x, w=w, bias=None, residual=None), (*settings, None), y),
        "dgrad": (dict(w=w, dy=dy), (x.shape, *settings), dx),
        "wgrad": (dict(x=x, dy=dy), (w.shape, *settings), dw),
        "bias_grad": (dict(dy=dy), (layout,), db),
    }[direction]
    operation = Operation(partial(getattr(describe, direction), rank), (*arrays, "out"), 1)
    out = np.full(result.shape, np.nan, np.float32)
    return Call(operation, (*arrays.values(), out), settings), result


pytestmark = [
    pytest.mark.parametrize("rank", LAYERS),
    pytest.mark.parametrize("direction", ["fprop", "dgrad", "wgrad", "bias_grad"]),
]


def test_on_the_cpu(rank, direction):
    call, expected = call_and_result(rank, direction)
    np.testing.assert_allclose(dispatch.run(call, Options()), expected, atol=1e-4)


@pytest.mark.parametrize("shared", [False, True])
def test_as_kernels(rank, direction, shared):
    call, expected = call_and_result(rank, direction)
    problem = call.describe().problem
    algorithm, _ = heuristic.choose(problem, H100, Options(precision="auto"))
    program = algorithm.build(problem, H100)
    if shared:
        program = algorithm.build_shared(problem, [next(problem.size_classes()).dynamic], H100)
    arrays = {name: array for name, (_, array) in call.given().items()}
    run(program, arrays)
    np.testing.assert_allclose(call.out, expected, atol=1e-4)
