"""The peer computes the same problem as the call, which PyTorch can show on the CPU."""

import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import convkern as ck
from convkern.ops.public import call_of
from convkern.profiler import peers
from convkern.profiler.trial import Trial
from convkern.runtime import timer
from convkern.tuning.options import Options

X, W, NHWC = (2, 4, 9, 10), (6, 2, 3, 2), {"layout": "NHWC"}
UNEVEN = {"stride": (2, 3), "padding": ((0, 3), (2, 0)), "groups": 2}
CALLS = {
    "plain": (ck.conv2d, {"x": X, "w": W}, {"padding": 1, "groups": 2, "dilation": 2}),
    "uneven padding": (ck.conv2d, {"x": X, "w": W}, UNEVEN),
    "fused": (
        ck.conv2d,
        {"x": (7, 8, 4), "w": (6, 2, 2, 4), "bias": (6,), "residual": (7, 8, 6)},
        NHWC | {"padding": "same", "activation": "gelu"},
    ),
    "one axis": (ck.conv1d, {"x": (2, 4, 9), "w": (6, 4, 3)}, {"stride": 2}),
    "input gradient": (ck.conv2d_grad_input, {"w": W, "dy": (2, 6, 5, 4)}, UNEVEN | {"x_shape": X}),
    "weight gradient": (
        ck.conv2d_grad_weight,
        {"x": X, "dy": (2, 6, 5, 4)},
        UNEVEN | {"w_shape": W},
    ),
    "bias gradient": (ck.conv2d_grad_bias, {"dy": X}, NHWC),
    "transposed": (
        ck.conv_transpose2d,
        {"x": X, "w": (10, 3, 3, 5), "bias": (5,)},
        NHWC | {"stride": 2, "padding": 1, "output_padding": 1},
    ),
    "three axes": (ck.conv3d, {"x": (2, 4, 5, 6, 7), "w": (6, 4, 3, 2, 2)}, {"padding": "same"}),
    "transposed, one axis": (
        ck.conv_transpose1d,
        {"x": (2, 9, 4), "w": (4, 5, 3)},
        {"layout": "NWC", "stride": 3, "padding": 1, "groups": 2},
    ),
    "transposed, three axes": (
        ck.conv_transpose3d,
        {"x": (2, 3, 4, 5, 4), "w": (4, 3, 2, 2, 5), "bias": (5,)},
        {"layout": "NDHWC", "stride": (1, 2, 2), "padding": ((0, 1), 0, 1)},
    ),
    "weight gradient, three axes": (
        ck.conv3d_grad_weight,
        {"x": (2, 3, 4, 5, 4), "dy": (2, 3, 2, 4, 6)},
        {"layout": "NDHWC", "w_shape": (6, 1, 2, 2, 4), "stride": (1, 2, 1)},
    ),
    "broadcast product": (ck.matmul, {"a": (3, 1, 4, 5), "b": (2, 5, 6)}, {}),
    "scaled product": (ck.sgemm, {"a": (5, 4), "b": (5, 6)}, {"trans_a": True, "alpha": 2.0}),
    "product with an addend": (ck.sgemm, {"a": (4, 5), "b": (5, 6), "c": (4, 6)}, {"beta": -0.5}),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_peer_gives_the_same_result(name):
    function, shapes, settings = CALLS[name]
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    arrays = {name: normal(shape) for name, shape in shapes.items()}
    call = call_of(function, **arrays, **settings)
    (out,) = (problem := call.describe().problem).outputs
    strides = [4 * stride for stride in out.strides]
    expected = np.lib.stride_tricks.as_strided(function(**arrays, **settings), out.shape, strides)
    result = peers.prepare(problem, arrays, call.scalars)()
    np.testing.assert_allclose(result, expected, atol=1e-4, strict=True)


def test_a_reversed_view_is_refused():
    arrays = {"a": np.ones((4, 4))[::-1], "b": np.ones((4, 4))}
    with pytest.raises(ValueError, match="a, which has a negative stride"):
        peers.prepare(call_of(ck.matmul, **arrays).describe().problem, arrays, ())


def test_a_missing_peer_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"install convkern\[peers\]"):
        peers.pytorch()


@pytest.fixture
def torch(monkeypatch):
    """PyTorch, with stand-ins for its streams."""
    import torch

    cuda = SimpleNamespace(default_stream=int, stream=nullcontext)
    borrowed = SimpleNamespace(cuda=cuda, backends=torch.backends, autocast=torch.autocast)
    monkeypatch.setattr(peers, "pytorch", lambda: borrowed)
    return torch


@pytest.mark.parametrize(
    ("dtype", "precision", "expected"),
    [("float32", "auto", (3, 1)), ("float32", "tf32", (1, None)), ("float64", None, (3, None))],
)
def test_each_of_the_peers_times_is_taken_in_its_own_mode(torch, dtype, precision, expected):
    call = call_of(ck.matmul, *[np.ones((2, 2), dtype)] * 2, precision=precision)
    trial = SimpleNamespace(problem=call.describe().problem, device=SimpleNamespace(ordinal=0))
    trial._calls, trial._options, trial._stream, trial._run = [call], Options(), 0, lambda call: 2
    trial._peer = lambda call: (
        lambda: 1 if torch.backends.cudnn.conv.fp32_precision == "tf32" else 3
    )
    trial._time = lambda runs: [timer.Timing(first(), 0) for (first,) in runs]
    ours, peer = Trial.timings(trial, with_peer=True)
    assert (ours.seconds, peer.seconds, peer.tf32_seconds) == (2, *expected)


def test_pytorchs_settings_are_put_back(torch):
    torch.backends.cuda.matmul.fp32_precision = "none"  # The default, whatever ran before.
    with peers.at_its_best("auto", 0, 0):
        switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv
        peer = peers.with_tf32(lambda: {each.fp32_precision for each in switches})
        assert peer() == peer() == {"tf32"}
        assert torch.backends.cudnn.benchmark
        assert (
            torch.backends.cuda.matmul.fp32_precision
            == torch.backends.cudnn.conv.fp32_precision
            == "ieee"
        )
    assert not torch.backends.cudnn.benchmark
    assert torch.backends.cuda.matmul.fp32_precision == "none"
