"""`convkern.torch.profile` on 1-D and 3-D modules, with the CPU in the GPU's place."""

import pytest
import torch
from torch import nn

import convkern.torch as ckt
from convkern.layers import DIRECTIONS
from convkern.torch import profiling
from tests.unit.reports import REPORT


@pytest.fixture
def results(monkeypatch):
    """What each call that is profiled computes."""
    results = []

    def outcome(make_call):
        call = make_call()
        results.append(call.on(*(a if a is None else a.numpy() for a in call.arrays)).run())
        return REPORT

    monkeypatch.setattr(profiling, "outcome", outcome)
    monkeypatch.setattr(profiling, "_is_on_a_gpu", lambda model: True)
    return results


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.Conv1d(4, 6, 4, padding="same", groups=2), (2, 4, 9)),
        (nn.Conv3d(4, 6, (1, 3, 2), (1, 2, 2), (0, 1, 1)), (4, 3, 5, 6)),
        (nn.ConvTranspose1d(4, 6, 5, 3, 1, 2), (2, 4, 9)),
        (nn.ConvTranspose3d(4, 6, 2, (1, 2, 2), groups=2), (2, 4, 3, 5, 6)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_rows_are_the_module_and_its_gradients(results, module, shape):
    x = torch.randn(shape, requires_grad=True)
    assert tuple(row.direction for row in ckt.profile(module, x)) == DIRECTIONS
    y = module(x)
    expected = y, *torch.autograd.grad(y, (x, module.weight), y)
    torch.testing.assert_close([*map(torch.tensor, results)], expected, rtol=1e-4, atol=1e-4)


def test_a_subclass_that_pads_for_itself_fails_only_its_own_row(results):
    class Causal(nn.Conv1d):
        def forward(self, x):
            return super().forward(nn.functional.pad(x, (2, 0)))

    model = nn.Sequential(Causal(4, 4, 3), nn.Conv1d(4, 4, 1)).eval()
    causal, plain = ckt.profile(model, torch.randn(2, 4, 9))
    assert "Causal does not run as its settings say" in causal.outcome
    assert plain.outcome == REPORT
