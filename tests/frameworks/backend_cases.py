"""What must hold under `enable()`, on CPU tensors as on the GPU."""

import io
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import product
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.func import grad, jvp, vmap
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import convkern as ck
import convkern.torch as ckt
from convkern.torch import backend
from convkern.torch.passes import Pass
from tests.frameworks.models import gradients, varied


@contextmanager
def counting(device):
    """While it lasts, `enable()` serves this device, and the counter says who ran each operator."""
    counts = Counter()

    def counted(kernel, pytorchs, *arguments):
        def passed_on(*arguments):
            counts.update(ours=-1, pytorchs=1)
            return pytorchs(*arguments)

        counts.update(ours=1)
        return kernel(passed_on, *arguments)

    kernels = {name: partial(counted, kernel) for name, kernel in backend.KERNELS.items()}
    with patch.multiple(backend, DISPATCH_KEY=device.upper(), KERNELS=kernels):
        backend._library = None  # Beside a thread of the test runner, it would stay.
        try:
            yield counts
        finally:
            ckt.disable()
            backend._library = None


def assert_ours_agree(device, function, calls=None, **tolerances):
    """Every convolution of `function` runs on our kernels, and it gives what it did before."""
    expected = function()
    with counting(device) as counts, ckt.enable():
        found = function()
    assert not counts["pytorchs"]
    assert counts["ours"] == calls if calls else counts["ours"] > 0
    torch.testing.assert_close(found, expected, check_stride=True, **tolerances)


def random(device, *shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=generator).to(device, dtype).requires_grad_() for s in shapes]


class Functional(nn.Module):
    """It has no convolution module, and standardises its weights as BiT does."""

    def __init__(self):
        super().__init__()
        shapes = (8, 3, 3, 3), (8, 4, 2, 2), (4, 2, 5), (2, 1, 2, 3, 3)
        self.weights = nn.ParameterList(random("cpu", *shapes, dtype=torch.float32))

    def forward(self, x, *, scale=1.0):
        first, up, signal, volume = ((w - w.mean()) / w.std() for w in self.weights)
        x = functional.conv_transpose2d(functional.conv2d(x, first, stride=2).tanh(), up, stride=2)
        y = functional.conv1d(x.flatten(2).tanh(), signal, padding="same", groups=2)
        return functional.conv3d(y.view_as(x)[:, None], volume * scale)


def check_a_functional_model(device):
    model, (x,) = Functional().to(device).double(), random(device, (2, 3, 9, 9))
    assert_ours_agree(device, partial(gradients, model, x), calls=8)


LAYOUTS = [
    (nn.Conv2d(8, 16, 3), (2, 8, 5, 5)),
    (nn.Conv2d(8, 16, 1), (2, 8, 1, 1)),
    (nn.Conv2d(8, 8, 3, groups=8), (2, 8, 5, 5)),
    (nn.Conv2d(1, 8, 3), (1, 1, 5, 5)),
    (nn.ConvTranspose2d(8, 4, 2, 2), (2, 8, 3, 3)),
    (nn.Conv1d(8, 4, 3), (2, 8, 7)),
    (nn.Conv3d(8, 8, 2), (2, 8, 3, 3, 3)),
]


def check_strides(device, module, shape):
    """For each order of the images and of the weights."""

    def in_order(tensor, last):
        memory = tensor.detach().to(device).movedim(1, -1 if last else 1)
        dense = memory.clone(memory_format=torch.contiguous_format)
        return dense.movedim(-1 if last else 1, 1).requires_grad_()

    def passes(x, w):
        y = torch.func.functional_call(module, {"weight": w, "bias": None}, x)
        dx, dw = torch.autograd.grad(y, (x, w), y.detach().flip(0).contiguous())
        return y, dx, dw.squeeze()  # PyTorch's own kernels differ in the strides of its unit axes.

    for orders in product((False, True), repeat=2):
        tensors = map(in_order, (*random("cpu", shape, dtype=torch.float32), module.weight), orders)
        assert_ours_agree(device, partial(passes, *tensors), calls=2, rtol=1e-4, atol=1e-4)


def _flops(x, w):
    with FlopCounterMode(display=False) as counter:
        torch.autograd.grad(torch.conv2d(x, w).sum(), (x, w))
    return counter.get_total_flops()


def _twice(x, w):
    (dx,) = torch.autograd.grad(torch.conv2d(x, w, stride=2).square().sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), w)


def _traced(x, w):
    torch.jit.save(torch.jit.trace(lambda x, w: torch.conv2d(x, w), (x, w)), file := io.BytesIO())
    file.seek(0)
    return torch.jit.load(file)(x, w)


def _quantised(x, w):
    config = torch.ao.quantization.get_default_qat_qconfig(version=0)
    module = torch.ao.nn.qat.Conv2d(3, 4, 3, bias=False, qconfig=config).to(x.device)
    module.weight.data = w.float()
    return [each.double().round(decimals=0) for each in gradients(module, x.float().sign())]


def _inferred(x, w):
    with torch.inference_mode():
        return torch.conv2d(x, w, padding="same")


def _exported(x, w):
    module = nn.Conv2d(3, 4, 3, bias=False)
    module.weight = nn.Parameter(w.detach())
    return torch.export.export(module, (x,)).module()(x)


def _compiled(x, w):
    y = torch.compile(lambda x, w: torch.conv2d(x, w).sin(), backend="aot_eager")(x, w)
    return torch.autograd.grad(y.sum(), (x, w))


TOOLS = {
    "FLOP counter": _flops,
    "jvp": lambda x, w: jvp(torch.conv2d, (x, w), (x, w)),
    "per-sample gradients": lambda x, w: vmap(
        grad(lambda w, x: torch.conv2d(x, w).square().sum()), (None, 0)
    )(w, x),
    "double backward": _twice,
    "checkpoint": lambda x, w: torch.autograd.grad(
        checkpoint(lambda: torch.conv2d(x, w).sin(), use_reentrant=False).sum(), w
    ),
    "nn.grad": lambda x, w: nn.grad.conv2d_input(x.shape, w, x.new_ones(2, 4, 4, 4)),
    "jit.trace": _traced,
    "export": _exported,
    "compile": _compiled,
    "quantisation-aware training": _quantised,
    "inference mode": _inferred,
}


def check_tool(device, name):
    assert_ours_agree(device, partial(TOOLS[name], *random(device, (2, 3, 6, 6), (4, 3, 3, 3))))


def check_what_is_left_to_pytorch(device):
    x, w = random(device, (2, 3, 6, 6), (3, 3, 3, 3))

    def odd_ones():
        ys = torch.conv2d(x[:0], w), torch.conv_transpose2d(x, w, output_padding=1, dilation=2)
        return ys, torch.autograd.grad([y.sum() for y in ys], w)

    expected = odd_ones()
    with counting(device) as counts, ckt.enable():
        torch.testing.assert_close(odd_ones(), expected)
        assert counts == Counter(pytorchs=4)
        with pytest.raises(RuntimeError, match="to have 2 channels, but got 3"):
            torch.conv2d(x, w[:, :2])
        with pytest.raises(RuntimeError, match=r"type|Double"):
            torch.conv2d(x, w.float())


@contextmanager
def noting_precisions():
    """The precision of each pass that runs."""
    found = []

    def getter(self):
        found.append(self._options.precision)
        return vars(self)["run"]

    watched = property(getter, lambda self, run: vars(self).update(run=run))
    with patch.object(Pass, "run", watched, create=True):
        yield found


def check_precisions(device):
    """The backward pass runs in another thread, as it does on a GPU."""
    x, w, other = random(device, (2, 4, 6, 6), (4, 4, 3, 3), (4, 4, 3, 3), dtype=torch.float32)

    def precisions(forward):
        for _ in range(2):  # A first run looks itself up again.
            with noting_precisions() as found, ThreadPoolExecutor(1) as pool:
                pool.submit(forward().sum().backward).result()
        return found

    def mixed():
        with ck.options(precision="ieee"):
            y = checkpoint(torch.conv2d, x, other, None, 1, 1, use_reentrant=True)
        return torch.conv2d(y, w, None, 1, 1)

    def with_copied_weights():
        with ck.options(precision="ieee"), saved_tensors_hooks(torch.clone, torch.clone):
            y = torch.conv2d(x, other, None, 1, 1)
        return torch.conv2d(y, w, None, 1, 1)

    def evaluated_in_between():
        with ck.options(precision="ieee"):
            y = plain()
        with torch.no_grad():
            plain()
        return y

    plain = partial(torch.conv2d, x, w)
    with counting(device), ckt.enable():
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
            assert precisions(plain) == ["tf32", "tf32"]
            with ck.options(precision="ieee"):
                assert precisions(plain) == ["ieee", "ieee"]
            assert precisions(mixed) == ["ieee", "tf32", "tf32", "ieee", "ieee"]
            assert precisions(with_copied_weights) == ["ieee", "tf32", "tf32", "ieee"]
            assert precisions(evaluated_in_between) == ["ieee", "tf32", "ieee"]
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            assert precisions(plain) == ["auto", "auto"]


def check_switching(device):
    x, w = random(device, (2, 3, 6, 6), (4, 3, 3, 3))

    def is_ours():
        before = counts["ours"]
        torch.conv2d(x, w)
        return counts["ours"] > before

    with counting(device) as counts:
        with ckt.enable():
            with pytest.raises(KeyError), ckt.enable():
                raise KeyError
            assert is_ours()
        assert not is_ours()
        ckt.enable()
        with ckt.enable():
            pass
        assert is_ours()
        with ckt.enable():
            ckt.disable()
            assert not is_ours()
        assert not is_ours()


def check_autocast(device):
    model, x = varied().to(device, memory_format=torch.channels_last), torch.randn(8, 3, 24, 24)
    with torch.autocast(device, torch.bfloat16):
        expected = gradients(model, x.to(device))
        with counting(device) as counts, ckt.enable():
            found = gradients(model, x.to(device))
    assert counts == Counter(ours=10) and found[0].dtype == torch.bfloat16
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < 0.05 * theirs.norm()
