"""Whole training steps of models, under `enable()` and converted, beside the same models on cuDNN.

A step is the forward pass, the loss, the backward pass and SGD with momentum, by the host's clock.
Ours are untuned. The three sides take turns, as the host's speed drifts.
"""

import gc
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean
from typing import Any

import convkern as ck
from bench.figures import Figure
from bench.models import MODELS
from bench.rows import Row, WrongResultError
from bench.standalone import Standalone
from convkern.runtime import driver

DEVICE = "cuda"
SIDES = "cudnn", "enable", "convert"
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


class Step:
    """A model, its batch and its optimiser. Calling it takes a step, and returns the loss."""

    def __init__(self, name: str, recipe: Recipe, side: str) -> None:
        import torch

        import convkern.torch as ckt

        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, recipe.peer_tf32
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.manual_seed(0)
        make, inputs, label_shape, classes = MODELS[name]
        last = torch.channels_last_3d if len(inputs) == 5 else torch.channels_last
        order = last if recipe.channels_last else torch.contiguous_format
        with torch.device(DEVICE):
            self._model = make().to(memory_format=order)
            self._images = torch.randn(inputs).to(memory_format=order)
            self._labels = torch.randint(classes, label_shape)
        if side == "convert":
            with warnings.catch_warnings():  # A layer that stayed on cuDNN would pass for ours.
                warnings.filterwarnings("error", "convkern leaves")
                ckt.convert(self._model)
        self.backend: Callable[[], Any] = ckt.enable if side == "enable" else nullcontext
        """What to take steps within."""
        self._autocast = torch.autocast(DEVICE, torch.bfloat16, recipe.autocast, False)
        self._loss = torch.nn.functional.cross_entropy
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=1e-3, momentum=0.9)

    def prepare(self) -> None:
        from convkern.torch import prepare

        with self._autocast:
            prepare(self._model, self._images)

    def __call__(self) -> Any:
        self._optimizer.zero_grad()
        with self._autocast:
            loss = self._loss(self._model(self._images), self._labels)
        loss.backward()
        self._optimizer.step()
        return loss.detach()


class Trainer:
    """A model that is warmed up. It has a stream, and so a pool of memory, of its own."""

    def __init__(self, name: str, recipe: Recipe, side: str) -> None:
        import torch

        gc.collect()
        others_bytes, self._stream = torch.cuda.memory_allocated(), torch.cuda.Stream()
        with torch.cuda.stream(self._stream):
            self._step = step = Step(name, recipe, side)
        if side != "cudnn":
            step.prepare()
        self._run: Callable[[], Any] = step
        with step.backend(), torch.cuda.stream(self._stream):
            self.first_loss = float(step())
            torch.cuda.reset_peak_memory_stats()  # cuDNN's search takes all that it can get.
            for _ in range(WARM_UP_STEPS):
                step()
            if recipe.graph:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self._stream):
                    step()
                self._run = graph.replay
        self.peak_bytes = torch.cuda.max_memory_allocated() - others_bytes

    def sample(self) -> float:
        import torch

        with self._step.backend(), torch.cuda.stream(self._stream):
            torch.cuda.synchronize()
            began = time.perf_counter()
            for _ in range(STEPS_IN_A_SAMPLE):
                self._run()
            torch.cuda.synchronize()
            return (time.perf_counter() - began) / STEPS_IN_A_SAMPLE


def measure(recipe: Recipe, name: str) -> Row:
    """The row is that of `enable()`."""
    fallbacks = driver.device(0).fallbacks()
    with ck.options(precision=recipe.precision):
        peer, *ours = trainers = [Trainer(name, recipe, side) for side in SIDES]
        turns = [[each.sample() for each in trainers] for _ in range(SAMPLES)]
    for each in ours:
        if not abs(each.first_loss / peer.first_loss - 1) < LOSS_TOLERANCE:
            raise WrongResultError(f"the loss is {each.first_loss}, not about {peer.first_loss}")
    peer_seconds, seconds, converted = map(statistics.median, zip(*turns, strict=True))
    return Row(
        name,
        seconds=seconds,
        peer_seconds=peer_seconds,
        fallbacks=driver.device(0).fallbacks() - fallbacks,
        others={
            "converted": peer_seconds / converted,
            "against convert": converted / seconds,
            "memory": max(each.peak_bytes for each in ours) / peer.peak_bytes,
        },
    )


def _experiment(name: str, models: Sequence[str], recipe: Recipe) -> Standalone:
    figures = [
        Figure("ratio to the peer", geometric_mean, "ratio", models),
        Figure("lowest ratio", min, "ratio", models),
        Figure("converted, lowest ratio", min, "converted", models),
        Figure("lowest ratio to convert", min, "against convert", models),
        Figure("most memory against the peer", max, "memory", models),
        Figure("fallbacks", sum, "fallbacks", models),
    ]
    return Standalone(name, dict.fromkeys(models, partial(measure, recipe)), figures)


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
