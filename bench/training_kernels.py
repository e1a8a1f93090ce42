"""The programs of a converted model's training step, so that they can be compiled before it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from bench.planning import Task, call_for
from bench.settings import Settings
from bench.tracing import convolutions
from convkern.arch.target import Target
from convkern.ir.program import Program
from convkern.jit.render import lower
from convkern.layers import ConvLayer, LayerCall, functions_of, placeholder
from convkern.runtime.libraries import Shape
from convkern.tuning import heuristic


def programs(
    make_model: Callable[[], Any], shape: Shape, settings: Settings, target: Target
) -> list[Program]:
    """Those of a step on images of a shape, if all tensors keep to the layout of `settings`."""
    found = convolutions(make_model, shape)
    # The order is the step's own, as it decides which sizes share their kernels.
    calls = [_fprop(each.layer, each.has_bias, settings) for each in dict.fromkeys(found)]
    for each in dict.fromkeys(reversed(found)):
        calls += _gradients(*each, settings)
    return [program for call in calls for program in _programs(call, target)]


def _fprop(layer: ConvLayer, has_bias: bool, settings: Settings) -> LayerCall:
    call = call_for(layer, settings)
    bias = placeholder((layer.k,), settings.dtype) if has_bias else None
    return call._replace(keywords=call.keywords | {"bias": bias})


def _gradients(
    layer: ConvLayer, has_bias: bool, needs_dgrad: bool, settings: Settings
) -> Iterator[LayerCall]:
    if needs_dgrad:
        yield call_for(layer, replace(settings, direction="grad-input"))
    yield (wgrad := call_for(layer, replace(settings, direction="grad-weight")))
    if has_bias:
        dy, layout = wgrad.arrays[0 if layer.transposed else 1], wgrad.keywords["layout"]
        yield LayerCall(functions_of(layer.rank).grad_bias, (dy,), {"layout": layout})


def _programs(call: LayerCall, target: Target) -> Iterator[Program]:
    """A call's own, and under autocast the one that stores a parameter's gradient in float32."""
    task = Task.of(call, target)
    algorithm, program = heuristic.choose(*task)
    yield program
    if task.problem.dtype.is_half and (wide := task.problem.with_wide_output()):
        twin = algorithm.build(wide, target)
        if lower(program) != lower(algorithm.build(task.problem, target)):
            twin = algorithm.build_shared(wide, [next(wide.size_classes()).dynamic], target)
        yield program.with_reduction_of(twin) or Program()
