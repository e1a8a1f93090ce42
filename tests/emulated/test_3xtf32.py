"""The weight gradient from three products of TF32, built for the CPU."""

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100
from convkern.jit.render import render
from convkern.kernels.gemm import sm80_mma
from convkern.kernels.gemm.sm80_mma import TF32X3_WARP_TILES
from convkern.ops.public import call_of
from tests import promise, reference
from tests.candidates import candidates_for
from tests.cases import normal
from tests.emulated.emulator import check, emulate, variable
from tests.gradient_cases import TF32X3, grad_weight

SHAPE = (4, 8, 13, 14)


def in_3xtf32(function, arguments):
    offered = candidates_for(H100, function, **arguments)
    return [each for each in offered if getattr(each, "math", None) == "3xtf32"]


def result_and_fallbacks(arguments):
    function = ck.conv2d_grad_weight
    pick = next(each for each in in_3xtf32(function, arguments) if each.split_k == 1)
    (mainloop,) = pick.build(call_of(function, **arguments).describe().problem, H100).launches
    counter = variable(render(mainloop), "fallbacks")
    counter.value = 0
    return emulate(function, **arguments, pick=pick), counter.value


@pytest.mark.parametrize("name", TF32X3)
def test_geometry(name):
    case = TF32X3[name]()
    offered = in_3xtf32(case.function, case.arguments())
    check(case, pick=max(offered, key=lambda each: (each.tile, each.split_k)))


@pytest.mark.parametrize("tile", TF32X3_WARP_TILES)
def test_a_whole_tile(tile, monkeypatch):
    """Only those go out through an epilogue subtile."""
    monkeypatch.setattr(sm80_mma, "promising_tiles", lambda c, tiles, *_: {tile} & {*tiles})
    check(grad_weight((1, 200, 5, 7), (72, 200, 1, 1)), pick=sm80_mma.Sm80Mma("3xtf32", tile))


@pytest.mark.parametrize("name", promise.INPUTS)
def test_the_promise_holds_with_no_fallback(name):
    trial = promise.weight_gradient(name, SHAPE)
    result, fallbacks = result_and_fallbacks(trial.arguments())
    trial.check(result)
    assert not fallbacks or "near" in name
    assert name != promise.ORDINARY or trial.relative_error(result) < promise.ORDINARY_ERROR


@pytest.mark.parametrize(("x", "dy"), [(1e-41, 1e30), (1e-36, 1e30), (1e-21, 1e-20), (5e37, 1e-9)])
def test_the_ends_of_the_range(x, dy, monkeypatch):
    monkeypatch.setitem(promise.INPUTS, "ends", lambda a, b: (abs(a) * x, abs(b) * dy))
    trial = promise.weight_gradient("ends", SHAPE)
    result, fallbacks = result_and_fallbacks(trial.arguments())
    trial.check(result)
    assert bool(fallbacks) == (x > 1)


@pytest.mark.parametrize("name", ["x", "dy"])
@pytest.mark.parametrize("value", [np.inf, np.nan, np.finfo(np.float32).max])
def test_an_infinity_stays_one_and_the_largest_number_does_not_become_one(name, value):
    arguments = {key: array / 8 for key, array in normal(0, x=SHAPE, dy=SHAPE).items()}
    arguments[name][1, 2, 5, 6] = value
    arguments |= {"w_shape": (8, 8, 3, 3), "padding": 1, "precision": "auto"}
    expected = reference.conv2d_grad_weight(
        arguments["x"], (8, 8, 3, 3), arguments["dy"], padding=1
    )
    np.testing.assert_allclose(result_and_fallbacks(arguments)[0], expected, rtol=2e-6, atol=1e-5)


def test_equal_values_do_not_add_up_equal_errors():
    """The terms cancel, in sums of 25,000."""
    shape, third = (8, 8, 56, 57), np.float32(0.3337)
    x = np.full(shape, 1.2345678, np.float32)
    dy = np.broadcast_to(np.resize(np.float32([third, third, -2 * third]), 57), shape).copy()
    result, _ = result_and_fallbacks({"x": x, "w_shape": (8, 8, 1, 1), "dy": dy})
    assert abs(result).max() < promise.SHARE * np.linalg.norm(x[:, 0] * dy[:, 0])
