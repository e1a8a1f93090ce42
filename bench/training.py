"""Whole training steps of models, converted, beside the same models on cuDNN.

A step is the forward pass, the loss, the backward pass and SGD with momentum, by the host's clock.
Ours are untuned. The two sides take turns, as the host's speed drifts.
"""

import gc
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean
from typing import Any

import convkern as ck
from bench.figures import Figure
from bench.models import MODELS
from bench.rows import Row, WrongResultError
from bench.settings import Settings
from bench.standalone import Standalone
from convkern.arch.target import Target
from convkern.ir.program import Program
from convkern.runtime import driver

DEVICE = "cuda"
SAMPLES, STEPS_IN_A_SAMPLE, WARM_UP_STEPS = 7, 4, 6
LOSS_TOLERANCE = 0.01


@dataclass(frozen=True)
class Recipe:
    autocast: bool = False
    """To bfloat16."""
    channels_last: bool = False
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

    from convkern.torch import convert

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, recipe.peer_tf32
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.manual_seed(0)
    make, inputs, label_shape, classes = MODELS[name]
    last = torch.channels_last_3d if len(inputs) == 5 else torch.channels_last
    order = last if recipe.channels_last else torch.contiguous_format
    with torch.device(DEVICE):
        model = make().to(memory_format=order)
        images = torch.randn(inputs).to(memory_format=order)
        labels = torch.randint(classes, label_shape)
    if converted:
        with warnings.catch_warnings():  # A layer that stayed on cuDNN would pass for ours.
            warnings.filterwarnings("error", "convkern leaves")
            convert(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> Any:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, recipe.autocast, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def programs(recipe: Recipe, name: str, target: Target) -> list[Program]:
    from bench import training_kernels

    dtype = "bfloat16" if recipe.autocast else "float32"
    settings = Settings(dtype, "NHWC" if recipe.channels_last else "NCHW", recipe.precision)
    return training_kernels.programs(MODELS[name].make, MODELS[name].inputs, settings, target)


def _experiment(name: str, models: Sequence[str], recipe: Recipe) -> Standalone:
    figures = [
        Figure("ratio to the peer", geometric_mean, "ratio", models),
        Figure("lowest ratio", min, "ratio", models),
        Figure("most memory against the peer", max, "memory", models),
        Figure("fallbacks", sum, "fallbacks", models),
    ]
    rows = dict.fromkeys(models, partial(measure, recipe))
    return Standalone(name, rows, figures, partial(programs, recipe))


_FLOAT32_MODELS = "resnet50", "vgg16"
_BF16_MODELS = "resnet50", "convnext_tiny", "mobilenet_v2"
_VOLUME_MODELS = "r3d_18", "unet3d"
_AGAINST_TF32, _BF16_LAST = Recipe(peer_tf32=True), Recipe(autocast=True, channels_last=True)
EXPERIMENTS = [
    _experiment("train-auto", _FLOAT32_MODELS, Recipe()),
    _experiment("train-auto-against-tf32", _FLOAT32_MODELS, _AGAINST_TF32),
    _experiment("train-tf32", _FLOAT32_MODELS, replace(_AGAINST_TF32, precision="tf32")),
    _experiment("train-bf16", _BF16_MODELS, _BF16_LAST),
    _experiment("train-bf16-graph", _BF16_MODELS, replace(_BF16_LAST, graph=True)),
    _experiment("train-volume-bf16", _VOLUME_MODELS, Recipe(autocast=True)),
    _experiment("train-volume-bf16-last", _VOLUME_MODELS, _BF16_LAST),
]
