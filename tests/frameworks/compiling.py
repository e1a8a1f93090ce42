"""Ways to run the compile backend and to see what it has made, and what must hold on any device."""

import copy
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch.fx import GraphModule
from torch.nn import functional

import convkern.torch  # noqa: F401
from convkern.torch.compiler import backend
from convkern.torch.compiler.graphs import aten, hints, value
from convkern.torch.compiler.recipe import Recipe
from convkern.torch.compiler.running import CONVOLVE
from tests.frameworks.models import Block, resnet18


class Graphs(list):
    """The rewritten graphs, in the order in which they were compiled."""

    def calls(self, *targets):
        modules = (each for root in self for each in root.modules())
        graphs = (each.graph for each in modules if isinstance(each, GraphModule))
        return [node for graph in graphs for node in graph.nodes if node.target in targets]

    def recipes(self):
        return [Recipe.parse(node.args[2]) for node in self.calls(CONVOLVE)]

    def left_to_pytorch(self):
        return len(self.calls(aten.convolution.default, aten.convolution_backward.default))

    def summary(self, direction):
        """How many calls read so many large operands, store so many tensors and reduce so often."""
        counts = Counter()
        for node, recipe in zip(self.calls(CONVOLVE), self.recipes(), strict=True):
            if recipe.direction == direction:
                tensors, shape, _ = torch.fx.map_arg(node.args, value)
                large = sum(hints(each.shape) == hints(shape) for each in tensors[2:])
                reduced = sum(each.is_reduced for each in recipe.results)
                counts[large, len(recipe.results) - reduced, reduced] += 1
        return dict(counts)


@contextmanager
def watching(inductor=False):
    """Without Inductor, whose compiler for the CPU is slow, the graphs run as they are."""
    graphs, real = Graphs(), backend.compile_fx_inner

    def inner(module, *arguments, **keywords):
        module.meta["cudagraphs"] = backend.config.triton.cudagraphs
        graphs.append(module)
        return real(module, *arguments, **keywords) if inductor else make_boxed_func(module.forward)

    torch._dynamo.reset()
    with mock.patch.object(backend, "compile_fx_inner", inner):
        yield graphs
    torch._dynamo.reset()


def compiled(model, **keywords):
    return torch.compile(model, backend="convkern", fullgraph=True, **keywords)


def pretrained_resnet18():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = resnet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def small_resnet(width):
    """The gradient of its last convolution meets a residual, a ReLU and two norms."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(width, width, 3, padding=1),
        Block(width, 2 * width),
        Block(2 * width, 2 * width),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(2 * width, 4),
    ).to(memory_format=torch.channels_last)


def images(*shape, device="cpu", dtype=torch.float32):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return x.to(device, dtype, memory_format=torch.channels_last)


def train(model, x, steps, autocast=None):
    """The loss of each step, on labels that the images tell."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), []
    labels = x[:, :4].mean((2, 3)).argmax(1)
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast(x.device.type, autocast, enabled=bool(autocast)):
            loss = functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses, dtype=torch.float64)


def check_training(model, x, steps, tolerance, autocast=None, **keywords):
    """The losses and the state dict follow those of eager mode."""
    ours = copy.deepcopy(model)
    expected = train(model, x, steps, autocast)
    losses = train(compiled(ours, **keywords), x, steps, autocast)
    assert losses[-1] < losses[0]
    torch.testing.assert_close(losses, expected, rtol=tolerance, atol=tolerance)
    states = ours.state_dict(), model.state_dict()
    torch.testing.assert_close(*states, rtol=10 * tolerance, atol=10 * tolerance, check_stride=True)


def check_fused_for_training(graphs):
    """These are the calls of `small_resnet`."""
    assert graphs.summary("forward") == {(0, 1, 0): 1, (0, 1, 2): 5}
    within_a_block, between_blocks, at_the_stem = (1, 1, 2), (4, 1, 3), (1, 1, 1)
    gradients = {within_a_block: 2, between_blocks: 1, (0, 1, 0): 1, at_the_stem: 1}
    assert graphs.summary("grad_input") == gradients
    assert graphs.summary("grad_weight") == {(0, 1, 0): 6} and not graphs.left_to_pytorch()
