"""A repeated call takes a shortcut, and must behave as the first did."""

import gc
import weakref
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import convkern.torch as ckt


def tensors(device="cpu"):
    torch.manual_seed(0)
    shapes = (2, 8, 6, 6), (4, 8, 3, 3), (4,)
    return [torch.randn(s, dtype=torch.float64, device=device, requires_grad=True) for s in shapes]


def warm(*arguments, **settings):
    ckt.conv2d(*arguments, **settings)
    y = ckt.conv2d(*arguments, **settings)
    assert y.grad_fn.name() == "ConvolutionBackward"
    return y


def check_gradients_however_they_lie(device):
    inputs = tensors(device)
    memory = torch.randn(2 * 4 * 4 * 4 + 1, dtype=torch.float64, device=device)
    aligned, shifted = memory[:-1].view(2, 4, 4, 4), memory[1:].view(2, 4, 4, 4)
    for dy in (
        aligned,
        aligned,
        shifted,
        aligned.permute(0, 3, 1, 2),
        memory[0].expand(2, 4, 4, 4),
    ):
        ours, theirs = warm(*inputs), functional.conv2d(*inputs)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(y, inputs, dy) for y in (ours, theirs)))


def test_gradients_however_they_lie():
    check_gradients_however_they_lie("cpu")


def test_other_derivatives():
    x, w, bias = inputs = tensors()
    assert torch.autograd.gradgradcheck(warm, inputs, fast_mode=True)
    dys = torch.randn(3, 2, 4, 4, 4, dtype=torch.float64)
    ys = warm(*inputs), functional.conv2d(*inputs)
    torch.testing.assert_close(*(torch.autograd.grad(y, w, dys, is_grads_batched=True) for y in ys))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(ckt.conv2d(forward_ad.make_dual(x, x), w, bias)).tangent
    torch.testing.assert_close(tangent, functional.conv2d(x, w))


def check_autocast_gives_the_same_bits(device, dtype, order=torch.contiguous_format):
    x, w, bias = (each.detach().float() for each in tensors(device))
    x, w, bias = (each.requires_grad_() for each in (x, w.contiguous(memory_format=order), bias))
    results = []
    for _ in range(4):
        with torch.autocast(device, dtype):
            y = ckt.conv2d(x, w, bias, dilation=2)
        first = torch.autograd.grad(y.sum(), (x, w, bias), retain_graph=True)
        (dx,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        results.append([y, *first, *torch.autograd.grad(dx.square().sum(), w)])
    assert y.grad_fn.name() == "ConvolutionBackward"
    for later in results[1:]:
        torch.testing.assert_close(later, results[0], rtol=0, atol=0, check_stride=True)


def test_autocast_gives_the_same_bits_and_second_derivatives():
    check_autocast_gives_the_same_bits("cpu", torch.bfloat16)


WEIGHTS = {
    "dense": lambda w: w,
    "with gaps": lambda w: torch.stack([w, w], -1)[..., 0],
    "shifted": lambda w: functional.pad(w.flatten(), (1, 0))[1:].view(w.shape),
    "empty": lambda w: w[:0],
}
KINDS = [
    *((weights, (True, True, True)) for weights in WEIGHTS),
    ("dense", (True, False)),
    ("dense", (False, True, False)),
    ("dense", (False, False, True)),
]
"""Weights, and whether each of the images, the weights and any bias needs its gradient."""


def check_each_call_reads_its_own_tensors(device, weights, needs):
    """They hold small whole numbers, which neither a cast nor the order of a sum changes."""
    kept = []
    for turn in range(5):
        x, w, bias = (each.detach().float().roll(turn).sign() for each in tensors(device))
        w = WEIGHTS[weights](w)
        inputs = [*map(torch.Tensor.requires_grad_, (x, w, bias[: len(w)].clone()), needs)]
        wanted = [each for each in inputs if each.requires_grad]
        with torch.autocast(device, torch.bfloat16):
            y = ckt.conv2d(*inputs)
        exact = torch.einsum("ncpqrs,kcrs->nkpq", x.unfold(2, 3, 1).unfold(3, 3, 1), w)
        exact = exact + inputs[2][:, None, None] if len(inputs) == 3 else exact
        for each in y, exact:
            kept.append([each.float(), *torch.autograd.grad(each, wanted, each.detach().sign())])
    torch.testing.assert_close(kept[::2], kept[1::2], rtol=0, atol=0)


@pytest.mark.parametrize(("weights", "needs"), KINDS)
def test_each_call_reads_its_own_tensors(weights, needs):
    check_each_call_reads_its_own_tensors("cpu", weights, needs)


def test_a_change_of_autocast_is_noticed():
    x, w, _ = (each.detach().float() for each in tensors())
    for dtype in [torch.float32, torch.bfloat16, torch.float16] * 3:
        with torch.autocast("cpu", dtype if dtype.itemsize == 2 else None, dtype.itemsize == 2):
            assert ckt.conv2d(x, w).dtype == dtype


def test_a_tensor_may_be_both_images_and_weights():
    x, _, _ = tensors()
    for _ in range(3):
        torch.testing.assert_close(ckt.conv2d(x, x), functional.conv2d(x, x))


@pytest.mark.parametrize("frozen", [False, True])
def test_neither_a_computed_weight_nor_a_gradient_is_kept_alive_under_autocast(frozen):
    x, w, bias = (each.detach().float().requires_grad_() for each in tensors())
    computed, dy = 2 * w.requires_grad_(not frozen), torch.ones(2, 4, 4, 4).bfloat16()
    gc.disable()
    try:
        with torch.autocast("cpu", torch.bfloat16):
            y = warm(x, computed, bias)
        torch.autograd.grad(y, (x, bias), dy, retain_graph=True)
        watched = [*map(weakref.ref, (computed, dy))]
        del computed, dy
        assert [each() for each in watched] == [None, None]
    finally:
        gc.enable()


def test_a_graph_of_the_gradient_has_the_weights_that_were_used():
    x, w, _ = (each.detach().float().requires_grad_() for each in tensors())
    with torch.autocast("cpu", torch.bfloat16):
        y = warm(x, w)
    (expected,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
    w.data.fill_(torch.inf)
    assert torch.equal(torch.autograd.grad(y.sum(), x, create_graph=True)[0], expected)


def test_autocast_takes_types_that_the_kernels_do_not():
    x, w, _ = (each.detach().float() for each in tensors())
    with torch.autocast("cpu", torch.bfloat16):
        first, _, third = (ckt.conv2d(x, w.to(torch.float8_e4m3fn)) for _ in range(3))
    assert torch.equal(first, third)


def repacked(function, *inputs):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.mT.contiguous(), lambda t: t.mT):
        return function(*inputs)


@pytest.mark.parametrize(
    "way", [repacked, *(partial(checkpoint, use_reentrant=each) for each in (False, True))]
)
def test_saved_tensors_may_come_back_changed(way):
    for _ in range(3):
        ours, theirs = tensors(), tensors()
        way(ckt.conv2d, *ours).square().sum().backward()
        functional.conv2d(*theirs).square().sum().backward()
        torch.testing.assert_close(*([each.grad for each in side] for side in (ours, theirs)))


def test_a_mode_sees_the_operators():
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args, kwargs=None):
            seen.add(function.name())
            return function(*args, **kwargs or {})

    y, seen = warm(*tensors()), set()
    with Names():
        ckt.conv2d(*tensors())
        y.sum().backward()
    assert {"convkern::conv2d", "convkern::conv2d_grad_weight"} <= seen


def test_arguments_that_only_equal_good_ones_are_refused():
    warm(*tensors(), stride=1)
    with pytest.raises(TypeError, match="stride"):
        ckt.conv2d(*tensors(), stride=1.0)
