"""The launch plans of a layer's passes, run in the emulator beside their steps on the CPU."""

import pytest
import torch

from convkern.arch.target import H100
from convkern.ir.program import Program
from convkern.torch import layer, passes
from convkern.torch.shortcut import Shortcut
from convkern.torch.tensors import TORCH_TYPES, array_of
from convkern.tuning import sharing
from tests.emulated.emulator import SMALL, run_plan

HALF = torch.bfloat16


@pytest.fixture(autouse=True)
def _on_an_h100(monkeypatch):
    monkeypatch.setattr(passes, "target_of", lambda device: H100)
    monkeypatch.setattr(passes, "compile_soon", lambda *_: [])
    for name in "_forward", "_backward":
        monkeypatch.setattr(layer, name, getattr(layer, name).__wrapped__)


def whole_numbers(dtype, *shape):
    """Their sums are exact in float32, whatever the order."""
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def under_autocast(batch, size, *output_padding):
    """A layer's shortcut, and its `x`, `w` and bias."""
    shapes = (batch, 8, size, size), (8, 8, 3, 3), (8,)
    tensors = [whole_numbers(HALF if s is shapes[0] else torch.float32, *s) for s in shapes]
    with torch.autocast("cpu", HALF):
        wanting = (*(each.detach().requires_grad_() for each in tensors),)
        return Shortcut(wanting, None, 1, 0, 1, 1, *output_padding), *tensors


def in_the_emulator(each_pass, inputs):
    made = {
        t.name: torch.empty_strided(t.shape, t.strides, dtype=TORCH_TYPES[t.dtype]).fill_(torch.nan)
        for t in each_pass.made
    }
    arrays = {name: array_of(each) for name, each in (inputs | made).items()}
    run_plan(each_pass.plan, arrays, writable=[*made])
    return made


def emulated(each_pass, **inputs):
    """The kernels' names, once they have given what the steps do."""
    made = in_the_emulator(each_pass, inputs)
    found = [made[each.name] for each in each_pass.results]
    torch.testing.assert_close(found, each_pass.run_each(*inputs.values()), rtol=0, atol=0)
    return [kernel.name for kernel in each_pass.plan.kernels]


def backward_kernels(*sizes):
    shortcut, x, w, _ = under_autocast(*sizes)
    dy = whole_numbers(HALF, *shortcut.forward.results[0].shape)
    return emulated(shortcut.backward, x=x, w=w.to(HALF), dy=dy)


@pytest.mark.parametrize("output_padding", [(), (0,)], ids=["plain", "transposed"])
def test_a_forward_pass_casts_its_parameters_among_its_kernels(output_padding):
    shortcut, x, w, bias = under_autocast(2, 9, *output_padding)
    kernels = emulated(shortcut.forward, x=x, w=w, bias=bias)
    assert kernels[:2] == ["cast", "cast"] and "cast" not in kernels[2:]


@pytest.mark.parametrize("shared", [False, True])
def test_a_split_k_reduction_stores_the_float32_gradient(shared, monkeypatch):
    def twin(problem, *_):
        return next(problem.size_classes()).dynamic if shared else None

    monkeypatch.setattr(sharing, "dynamic_twin", twin)
    kernels = backward_kernels(8, 40)
    assert "split_k_reduce" in kernels and "cast" not in kernels


@pytest.mark.parametrize("output_padding", [(), (0,)], ids=["plain", "transposed"])
def test_a_gradient_that_the_mainloop_stores_is_cast(output_padding):
    assert backward_kernels(1, 4, *output_padding).count("cast") == 1


def pointwise(channels, filters, size):
    """The passes of a float32 layer with 1x1 filters, and tensors for them."""
    x, w = torch.randn(4, channels, size, size), torch.randn(filters, channels, 1, 1)
    shortcut = Shortcut((x.requires_grad_(), w.requires_grad_()), None, 1, 0, 1, 1)
    return shortcut, {"x": x.detach(), "w": w.detach(), "dy": torch.randn(4, filters, size, size)}


def test_pointwise_layers_share_their_kernels_and_keep_their_bits(monkeypatch):
    def results_and_mainloops(*sizes):
        torch.manual_seed(0)
        shortcut, tensors = pointwise(*sizes)
        both = shortcut.forward, shortcut.backward
        kernels = [kernel for each in both for kernel in each.plan.kernels]
        made = [in_the_emulator(each, tensors) for each in both]
        results = [made[0]["y"], made[1]["dx"], made[1]["dw"]]
        return results, {each.source for each in kernels if each.name == "gather_gemm"}

    monkeypatch.setattr(passes, "target_of", lambda device: SMALL)
    (loose, first), (_, second) = (
        results_and_mainloops(256, 384, 10),
        results_and_mainloops(384, 256, 12),
    )
    monkeypatch.setattr(Program, "loosened", lambda program: program)
    static, own = results_and_mainloops(256, 384, 10)
    assert len(first | second) < len(own) * 2 == 6 and not own & first
    torch.testing.assert_close(loose, static, rtol=0, atol=0)
