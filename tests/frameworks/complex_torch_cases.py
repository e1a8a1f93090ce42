"""What must hold of complex tensors in `convkern.torch`, on any device."""

import copy

import torch
from torch import nn
from torch.nn import functional

import convkern.torch as ckt

LAYERS = {
    "conv1d": ([(2, 2, 6), (4, 1, 2), (4,)], dict(stride=2, groups=2)),
    "conv2d": ([(1, 2, 4, 3), (2, 2, 2, 2)], dict(padding=1, stride=2)),
    "conv3d": ([(1, 1, 3, 2, 2), (2, 1, 2, 1, 2), (2,)], {}),
    "conv_transpose1d": ([(1, 2, 4), (2, 2, 3)], dict(stride=2, output_padding=1)),
    "conv_transpose2d": ([(1, 2, 2, 3), (2, 1, 2, 2), (1,)], dict(stride=2)),
    "matmul": ([(2, 3, 2), (2, 3)], {}),
}


def tensors(shapes, device, dtype=torch.complex128):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype).to(device).requires_grad_() for shape in shapes]


def with_gradients(result, inputs):
    (dy,) = tensors([result.shape], result.device, result.dtype)
    return [each.cpu() for each in (result, *torch.autograd.grad(result, [*inputs], dy))]


def check_against_pytorch(name, device, view=lambda tensor: tensor):
    """`view` may make each input a lazily conjugated or negated one."""
    shapes, settings = LAYERS[name]
    ours, theirs = tensors(shapes, device), tensors(shapes, "cpu")
    result = getattr(ckt, name)(*map(view, ours), **settings)
    expected = (getattr(functional, name, None) or torch.matmul)(*map(view, theirs), **settings)
    torch.testing.assert_close(with_gradients(result, ours), with_gradients(expected, theirs))


def check_a_model(device, change):
    """`change` takes a model, and gives what is to compute the same."""
    (x,) = tensors([(2, 2, 6, 6)], "cpu", torch.complex64)
    layers = nn.Conv2d(2, 3, 3, dtype=x.dtype), nn.ConvTranspose2d(3, 2, 2, 2, dtype=x.dtype)
    ours = copy.deepcopy(model := nn.Sequential(*layers)).to(device)
    results = with_gradients(change(ours)(x.to(device)), ours.parameters())
    expected = with_gradients(model(x), model.parameters())
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)
