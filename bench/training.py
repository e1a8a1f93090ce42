"""Whole training steps of torchvision's models, converted, beside the same models on cuDNN.

A step is the forward pass, the loss, the backward pass and SGD with momentum, by the host's clock.
Ours are untuned. The two sides take turns, as the host's speed drifts.
"""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean
from typing import Any

import convkern as ck
from bench.figures import Figure
from bench.rows import Row, WrongResultError
from bench.settings import Settings
from bench.standalone import Standalone
from convkern.arch.target import Target
from convkern.ir.program import Program
from convkern.runtime import driver

BATCH = 128
IMAGES = (BATCH, 3, 224, 224)
SAMPLES, STEPS_IN_A_SAMPLE, WARM_UP_STEPS = 7, 4, 6
LOSS_TOLERANCE = 0.01


@dataclass(frozen=True)
class Recipe:
    autocast: bool = False
    """To bfloat16, in channels-last."""
    graph: bool = False
    precision: str = "auto"
    peer_tf32: bool = False


class Trainer:
    """A model that is warmed up. It has a stream, and so a pool of memory, of its own."""

    def __init__(self, name: str, recipe: Recipe, converted: bool) -> None:
        import torch

        gc.collect()
        others_bytes, self._stream = torch.cuda.memory_allocated(), torch.cuda.Stream()
        with torch.cuda.stream(self._stream):
            self._step = self._run = stepper(name, recipe, converted)
            self.first_loss = float(self._step())
            torch.cuda.reset_peak_memory_stats()  # cuDNN's search takes all that it can get.
            for _ in range(WARM_UP_STEPS):
                self._step()
        if recipe.graph:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self._stream):
                self._step()
            self._run = graph.replay
        self.peak_bytes = torch.cuda.max_memory_allocated() - others_bytes

    def sample(self) -> float:
        import torch

        with torch.cuda.stream(self._stream):
            torch.cuda.synchronize()
            began = time.perf_counter()
            for _ in range(STEPS_IN_A_SAMPLE):
                self._run()
            torch.cuda.synchronize()
            return (time.perf_counter() - began) / STEPS_IN_A_SAMPLE


def measure(recipe: Recipe, name: str) -> Row:
    fallbacks = driver.device(0).fallbacks()
    with ck.options(precision=recipe.precision):
        peer, ours = (Trainer(name, recipe, converted) for converted in (False, True))
        turns = [(peer.sample(), ours.sample()) for _ in range(SAMPLES)]
    if not abs(ours.first_loss / peer.first_loss - 1) < LOSS_TOLERANCE:
        raise WrongResultError(f"the loss is {ours.first_loss}, and the peer's {peer.first_loss}")
    peer_seconds, seconds = map(statistics.median, zip(*turns, strict=True))
    return Row(
        name,
        seconds=seconds,
        peer_seconds=peer_seconds,
        fallbacks=driver.device(0).fallbacks() - fallbacks,
        others={"memory": ours.peak_bytes / peer.peak_bytes},
    )


def stepper(name: str, recipe: Recipe, converted: bool) -> Callable[[], Any]:
    """What takes a step, and returns its loss."""
    import torch
    import torchvision

    from convkern.torch import convert

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, recipe.peer_tf32
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.manual_seed(0)
    order = torch.channels_last if recipe.autocast else torch.contiguous_format
    with torch.device("cuda"):
        model = torchvision.models.get_model(name).to(memory_format=order)
        images = torch.randn(IMAGES).contiguous(memory_format=order)
        labels = torch.randint(1000, (BATCH,))
    if converted:
        convert(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> Any:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, recipe.autocast, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def programs(recipe: Recipe, name: str, target: Target) -> list[Program]:
    import torchvision

    from bench import training_kernels

    dtype, layout = ("bfloat16", "NHWC") if recipe.autocast else ("float32", "NCHW")
    settings = Settings(dtype, layout, recipe.precision)
    return training_kernels.programs(
        partial(torchvision.models.get_model, name), IMAGES, settings, target
    )


def _experiment(name: str, recipe: Recipe) -> Standalone:
    models = ["resnet50", *(["convnext_tiny", "mobilenet_v2"] if recipe.autocast else ["vgg16"])]
    figures = [
        Figure("ratio to the peer", geometric_mean, "ratio", models),
        Figure("lowest ratio", min, "ratio", models),
        Figure("most memory against the peer", max, "memory", models),
        Figure("fallbacks", sum, "fallbacks", models),
    ]
    rows = dict.fromkeys(models, partial(measure, recipe))
    return Standalone(name, rows, figures, partial(programs, recipe))


_AGAINST_TF32 = Recipe(peer_tf32=True)
RECIPES = {
    "train-auto": Recipe(),
    "train-auto-against-tf32": _AGAINST_TF32,
    "train-tf32": replace(_AGAINST_TF32, precision="tf32"),
    "train-bf16": Recipe(autocast=True),
    "train-bf16-graph": Recipe(autocast=True, graph=True),
}
EXPERIMENTS = [_experiment(*each) for each in RECIPES.items()]
