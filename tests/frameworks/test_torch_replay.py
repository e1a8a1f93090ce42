"""What a tape notes of a layer's passes, replayed in the emulator on other values."""

import pytest
import torch

from convkern.arch.target import H100
from convkern.jit.render import lower
from convkern.ops import dispatch
from convkern.ops.runners import HostRunner
from convkern.torch.replay import Tape
from convkern.torch.shortcut import Layer
from convkern.torch.tensors import array_of
from convkern.tuning import heuristic, sharing
from convkern.tuning.options import Options
from tests.emulated.emulator import run_plan

HALF = torch.bfloat16


@pytest.fixture
def planned(monkeypatch):
    """Calls run on the CPU, and keep the plans that they would have on an H100."""

    def prepare(call, description, options):
        runner, options = HostRunner(call, description), dispatch.effective(call, options)
        runner.algorithm, program = heuristic.choose(description.problem, H100, options)
        runner.target, runner.program, runner.plan = H100, program, lower(program)
        return runner

    monkeypatch.setattr(dispatch, "_runners", {})
    monkeypatch.setattr(dispatch, "_prepare", prepare)


def whole_numbers(seed, dtype, *shape):
    """Their sums are exact in float32, whatever the order."""
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def tensors(seed, batch=2, size=9):
    """Those of a layer under autocast: `x`, `w`, the bias and `dy`."""
    shapes = (batch, 8, size, size), (16, 8, 3, 3), (16,), (batch, 16, size - 2, size - 2)
    dtypes = HALF, torch.float32, torch.float32, HALF
    return [whole_numbers(seed, t, *shape) for t, shape in zip(dtypes, shapes, strict=True)]


@pytest.fixture
def layer():
    x, w, bias, dy = tensors(0)
    parameters = x.requires_grad_(), w.requires_grad_(), bias.requires_grad_()
    return Layer(parameters, dy, False, ((1, 1), (0, 0, 0, 0), (1, 1), 1, *Options()))


def replayed(function, inputs, others):
    """The kernels, once the replay on `others` has matched the function itself."""
    results = function(tape := Tape(inputs, noting=True), *inputs)
    made = [torch.full_like(each, torch.nan) for each in tape.tensors[len(inputs) :]]
    arrays = {str(place): array_of(each) for place, each in enumerate([*others, *made])}
    run_plan(tape.plan, arrays, writable=[*arrays][len(inputs) :])
    for result, expected in zip(
        results, function(Tape(others, noting=False), *others), strict=True
    ):
        if result is not None:
            torch.testing.assert_close(
                made[tape.place(result) - len(inputs)], expected, rtol=0, atol=0
            )
    return tape.plan.kernels


def test_a_forward_pass_casts_its_parameters_among_its_kernels(planned, layer):
    kernels = [each.name for each in replayed(layer._forward, tensors(1)[:3], tensors(2)[:3])]
    assert kernels[:2] == ["cast", "cast"] and "cast" not in kernels[2:]


def backward_inputs(seed, *sizes):
    x, w, _, dy = tensors(seed, *sizes)
    return x, w.to(HALF), dy


@pytest.mark.parametrize("shared", [False, True])
def test_a_split_k_reduction_stores_the_float32_gradient(planned, layer, shared, monkeypatch):
    def twin(problem, *_):
        return next(problem.size_classes()).dynamic if shared else None

    monkeypatch.setattr(sharing, "dynamic_twin", twin)
    kernels = replayed(layer._backward, backward_inputs(1, 8, 40), backward_inputs(2, 8, 40))
    names = [kernel.name for kernel in kernels]
    assert "split_k_reduce" in names and "cast" not in names
    compiled = {k.source for runner in dispatch._runners.values() for k in runner.plan.kernels}
    assert {k.name for k in kernels if k.source not in compiled} == {"split_k_reduce", "reduce"}


def test_a_gradient_that_the_mainloop_stores_is_cast(planned, layer):
    kernels = replayed(layer._backward, backward_inputs(1, 1, 4), backward_inputs(2, 1, 4))
    assert [kernel.name for kernel in kernels].count("cast") == 1


def test_one_tensor_in_two_roles_cannot_be_replayed():
    x, w, *_ = tensors(1)
    assert Tape((x, w, x), noting=True).plan is None


def test_a_cast_of_a_tensor_with_gaps_cannot_be_replayed(planned, layer):
    x, w, *_ = tensors(1)
    inputs = x, w.repeat(1, 1, 1, 2)[..., :3]
    y, _ = layer._forward(tape := Tape(inputs, noting=True), *inputs)
    assert tape.plan is None
    torch.testing.assert_close(y, torch.conv2d(x.float(), w).to(HALF), rtol=0, atol=0)


def test_a_call_on_the_cpu_cannot_be_replayed(layer):
    inputs = tensors(1)[:2]
    layer._forward(tape := Tape(inputs, noting=True), *inputs)
    assert tape.plan is None
