"""Complex tensors in `convkern.torch`."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import convkern.torch as ckt
from tests.frameworks.backend_cases import counting
from tests.frameworks.compiling import compiled, watching
from tests.frameworks.complex_torch_cases import (
    LAYERS,
    check_a_model,
    check_against_pytorch,
    tensors,
)


@pytest.mark.parametrize("view", [torch.clone, torch.conj, torch._neg_view])
@pytest.mark.parametrize("name", LAYERS)
def test_results_and_gradients_are_pytorchs(name, view):
    check_against_pytorch(name, "cpu", view)


@pytest.mark.parametrize("name", LAYERS)
def test_derivatives_of_both_modes_and_orders(name):
    shapes, settings = LAYERS[name]
    function, inputs = partial(getattr(ckt, name), **settings), tensors(shapes, "cpu")
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.filterwarnings("error:convkern")
def test_a_converted_model():
    check_a_model("cpu", ckt.convert)


def test_a_model_under_enable():
    with counting("cpu"), ckt.enable():
        check_a_model("cpu", lambda model: model)


@pytest.mark.parametrize("change", [lambda model: model, ckt.convert], ids=["plain", "converted"])
def test_a_compiled_model(change):
    with watching():
        check_a_model("cpu", lambda model: compiled(change(model)))


def test_what_takes_only_real_values_says_so():
    x, w = tensors(LAYERS["conv2d"][0], "cpu")
    with pytest.raises(TypeError, match="activation must be None for complex128"):
        ckt.conv2d(x, w, activation="silu")
    for function in (ckt.softmax, ckt.qr):
        with pytest.raises(TypeError, match=r"has dtype torch\.complex128"):
            function(x)
