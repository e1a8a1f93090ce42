"""What a layer's call will run, worked out with neither a GPU nor PyTorch."""

from functools import partial
from typing import NamedTuple

from bench.settings import Settings
from convkern.arch.target import Target
from convkern.ir.problem import Problem
from convkern.ir.program import Program
from convkern.kernels.gemm.sm80_mma import Sm80Mma
from convkern.layers import Layer, LayerCall, placeholder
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


def call_for(layer: Layer, settings: Settings) -> LayerCall:
    """A workload's call, on arrays that have its strides and no memory."""
    return layer.call(
        partial(_placeholder, layout=settings.layout),
        dtype=settings.dtype,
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


def _placeholder(shape: Shape, dtype: str, layout: str) -> Array:
    if len(shape) == 4 and layout == "NHWC":
        n, c, h, w = shape
        return placeholder((n, h, w, c), dtype).transpose(0, 3, 1, 2)
    return placeholder(shape, dtype)
