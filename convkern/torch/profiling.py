"""The profiler's table for the convolutions of a model."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from convkern.ir.problem import Problem
from convkern.layers import LayerCall, functions_of
from convkern.profiler.output.records import Result
from convkern.profiler.output.terminal import results_table
from convkern.profiler.suites import outcome
from convkern.torch.conversion import PYTORCHS
from convkern.torch.modules import as_pytorch_reads, collapsed, padded, transposed_settings
from convkern.torch.tensors import array_of
from convkern.tuning.progress import progress_bar


class Table(list[Result]):
    """The profiler's results, which print as a table."""

    def __repr__(self) -> str:
        return "\n".join(results_table(self))


def profile(model: nn.Module, *inputs: Any) -> Table:
    """Profile each distinct convolution of a model, on the data that reaches it.

    The model need not be converted, and is not changed. If it is in training mode, the gradients
    are profiled too. Layers of the same shapes and settings share the row of the first.
    """
    if not _is_on_a_gpu(model):
        raise TypeError("profile times GPU kernels, but no parameter of the model is on a GPU")
    table, seen, training = Table(), set[Hashable](), model.training
    layers = {name: each for name, each in model.named_modules() if isinstance(each, PYTORCHS)}

    def visit(name: str, module: nn.Module, args: Any, kwargs: Any, y: Tensor) -> None:
        show(name, [*layers].index(name), len(layers))
        try:
            calls = [(*each, _problem(each[1])) for each in _calls(module, y, *args, **kwargs)]
        except (TypeError, ValueError) as error:  # A subclass may pad or crop in its `forward`.
            failure = f"{type(module).__name__} does not run as its settings say: {error}"
            table.append(Result(name, "forward", failure))
            return
        for direction, call, problem in calls:
            if problem not in seen and (training or direction == "forward"):
                seen.add(problem)
                table.append(Result(name, direction, outcome(lambda c=call: c)))  # type: ignore[misc]

    with ExitStack() as stack, progress_bar("Profiling") as show, torch.no_grad():
        for module in model.modules():  # Or batch norms would move their statistics.
            stack.callback(setattr, module, "training", module.training)
            module.training = False
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_hook(partial(visit, name), with_kwargs=True))
        model(*inputs)
    return table


def _is_on_a_gpu(model: nn.Module) -> bool:
    return any(parameter.is_cuda for parameter in model.parameters())


def _problem(call: LayerCall) -> Problem:
    return call.on(*map(array_of, call.arrays)).prepared().describe().problem


def _calls(
    module: nn.Module, y: Tensor, input: Tensor, output_size: Any = None
) -> Iterator[tuple[str, LayerCall]]:
    """The result stands in for its gradient, and has the type that autocast has chosen."""
    x, w, bias = (
        None if t is None else t.detach().to(y.dtype) for t in (input, module.weight, module.bias)
    )
    assert x is not None and w is not None
    settings = dict(
        stride=collapsed(module.stride), dilation=collapsed(module.dilation), groups=module.groups
    )
    rank = len(module.kernel_size)
    x = as_pytorch_reads(rank, x)
    conv, grad_input, grad_weight, _, transpose = functions_of(rank)
    if not module.transposed:
        x, settings["padding"] = padded(module, x)
        yield "forward", LayerCall(conv, (x, w, bias), settings)
        yield "grad-input", LayerCall(grad_input, ((*x.shape,), w, y), settings)
        yield "grad-weight", LayerCall(grad_weight, (x, (*w.shape,), y), settings)
        return
    _, settings["padding"], extra, *_ = transposed_settings(module, x, output_size)
    forward = settings | {"output_padding": extra}
    yield "forward", LayerCall(transpose, (x, w, bias), forward)
    if np.less(extra, module.stride).all():
        yield "grad-input", LayerCall(conv, (y, w), settings)
        yield "grad-weight", LayerCall(grad_weight, (y, (*w.shape,), x), settings)
