"""`convkern.torch.profile` on 1-D and 3-D modules, with the CPU in the GPU's place."""

import copy

import pytest
import torch
from torch import nn

import convkern.torch as ckt
from convkern.layers import DIRECTIONS
from convkern.ops import dispatch
from convkern.torch import profiling
from convkern.tuning.options import Options
from tests.frameworks.backend_cases import Functional
from tests.unit.reports import REPORT


@pytest.fixture
def results(monkeypatch):
    """What each call that is profiled computes."""
    results = []

    def outcome(make_call):
        results.append(dispatch.run(make_call(), Options()))
        return REPORT

    monkeypatch.setattr(profiling, "outcome", outcome)
    monkeypatch.setattr(profiling, "_is_on_a_gpu", lambda *values: True)
    return results


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.Conv1d(4, 6, 3, padding="same", groups=2), (2, 4, 9)),
        (nn.Conv3d(4, 6, (1, 3, 2), (1, 2, 2), (0, 1, 1)), (4, 3, 5, 6)),
        (nn.ConvTranspose1d(4, 6, 5, 3, 1, 2), (2, 4, 9)),
        (nn.ConvTranspose3d(4, 6, 2, (1, 2, 2), groups=2), (2, 4, 3, 5, 6)),
    ],
)
@pytest.mark.parametrize("way", [ckt.revert, ckt.convert])
def test_the_rows_are_the_module_and_its_gradients(results, module, shape, way):
    x = torch.randn(shape, requires_grad=True)
    assert tuple(row.direction for row in ckt.profile(way(module), x)) == DIRECTIONS
    y = module(x)
    expected = y, *torch.autograd.grad(y, (x, module.weight), y)
    torch.testing.assert_close(
        [torch.tensor(r).view_as(e) for r, e in zip(results, expected, strict=True)],
        expected,
        rtol=1e-4,
        atol=1e-4,
    )


def test_a_subclass_is_profiled_with_the_padding_that_it_adds(results):
    class Causal(nn.Conv1d):
        def forward(self, x):
            return super().forward(nn.functional.pad(x, (2, 0)))

    model, x = nn.Sequential(Causal(4, 4, 3), nn.Conv1d(4, 4, 1)).eval(), torch.randn(2, 4, 9)
    assert [row.name for row in ckt.profile(model, x)] == ["0", "1"]
    torch.testing.assert_close(torch.tensor(results[0]), model[0](x))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_functional_calls_are_profiled_with_keyword_inputs(results, mode):
    model, x = Functional().eval(), torch.randn(2, 3, 9, 9)
    with mode():
        assert [row.name for row in ckt.profile(model, x=x, scale=2.0)] == ["Functional"] * 4
    torch.testing.assert_close(torch.tensor(results[-1]), model(x, scale=2.0), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_observers_do_not_move_and_an_inference_tensor_may_be_changed_in_place(results):
    config = torch.ao.quantization.get_default_qat_qconfig(version=0)
    model = nn.Sequential(nn.ReLU(True), torch.ao.nn.qat.Conv2d(3, 4, 3, qconfig=config))
    before = copy.deepcopy(model.state_dict())
    with torch.inference_mode():
        assert len(ckt.profile(model, torch.randn(2, 3, 5, 5))) == 3
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
