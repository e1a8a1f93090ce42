"""What a layer's call will run, worked out with neither a GPU nor PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench.settings import Settings
from convkern.arch.target import Target
from convkern.ir.problem import Problem
from convkern.ir.program import Program
from convkern.kernels.gemm.sm80_mma import Sm80Mma
from convkern.layers import ConvLayer, Layer, LayerCall, placeholder
from convkern.ops.dispatch import effective
from convkern.runtime.libraries import Array, Shape
from convkern.tuning import heuristic, shortlist
from convkern.tuning.check import Judge
from convkern.tuning.options import Options


class Task(NamedTuple):
    """What the choice of an algorithm depends on."""

    problem: Problem
    target: Target
    options: Options

    @staticmethod
    def of(call: LayerCall, target: Target) -> "Task":
        prepared = call.prepared()
        return Task(prepared.describe().problem, target, effective(prepared, Options()))

    def check(self) -> Program:
        """What a search judges each candidate's result with."""
        return Judge(self.problem, self.target, self.options.precision).program


def _placeholder(shape: Shape, dtype: str, layout: str) -> Array:
    first, channels, *pixels = shape
    if layout == "NHWC":
        return np.moveaxis(placeholder((first, *pixels, channels), dtype), -1, 1)
    return placeholder(shape, dtype)


def call_for(
    layer: Layer, settings: Settings, make_array: Callable[[Shape, str, str], Array] = _placeholder
) -> LayerCall:
    """A workload's call. By default its arrays have the workload's strides and no memory.

    They have PyTorch's axes, and their strides tell the memory order. Those of one channel cannot,
    so there the call names the layout, and its result is in the same order as the peer's.
    """
    is_named = isinstance(layer, ConvLayer) and layer.c == 1
    axes, order = (settings.layout, "NCHW") if is_named else ("NCHW", settings.layout)
    return layer.call(
        lambda shape, dtype: make_array(shape, dtype, order),
        dtype=settings.dtype,
        layout=axes,
        precision=settings.precision,
        direction=settings.direction,
    )


def task_for(layer: Layer, settings: Settings, target: Target) -> Task:
    return Task.of(call_for(layer, settings), target)


def programs(layer: Layer, settings: Settings, target: Target) -> list[Program]:
    """All that a layer's row runs."""
    task = task_for(layer, settings, target)
    if settings.portable:
        return [portable(task).program]
    if settings.tuned:
        return [task.check(), *(candidate.program for candidate in shortlist.shortlist(*task))]
    return [heuristic.choose(*task)[1]]


def portable(task: Task) -> shortlist.Candidate:
    """The best estimate among the `mma.sync` kernels."""
    ranked = shortlist.ranked_candidates(*task)
    return next(each for each in ranked if isinstance(each.algorithm, Sm80Mma))
