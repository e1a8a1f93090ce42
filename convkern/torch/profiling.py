"""The profiler's table for the convolutions of a model."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from convkern.ops.call import Call
from convkern.profiler.output.records import Result
from convkern.profiler.output.terminal import results_table
from convkern.profiler.suites import outcome
from convkern.torch import aten, backend, operators
from convkern.torch.conversion import check_module
from convkern.torch.geometry import Geometry, parse_pytorchs
from convkern.torch.layer import outline
from convkern.torch.registration import OPERATORS, options_among
from convkern.torch.tensors import array_of, empty, is_channels_last
from convkern.torch.watching import (
    PYTORCHS_CONVOLUTIONS,
    with_stand_ins,
    without_inference_mode,
    writable,
)
from convkern.tuning.options import current_options
from convkern.tuning.progress import Report, progress_bar


class Table(list[Result]):
    """The profiler's results, which print as a table."""

    def __repr__(self) -> str:
        return "\n".join(results_table(self))


def profile(model: nn.Module, /, *inputs: Any, **kwargs: Any) -> Table:
    """Profile each distinct convolution of `model(*inputs, **kwargs)`, on the data that reaches it.

    The model need not be converted, and is not changed. If it is in training mode, the gradients
    are profiled too. A row has the name of the first module that makes such a call.
    """
    check_module(model)
    if not _is_on_a_gpu(*model.parameters(), *model.buffers(), *inputs, *kwargs.values()):
        raise TypeError("profile times GPU kernels, but neither the model nor an input is on a GPU")
    modules = {name or type(model).__name__: module for name, module in model.named_modules()}
    with ExitStack() as stack, progress_bar("Profiling") as show:
        stack.enter_context(without_inference_mode())
        inputs, kwargs = writable((inputs, kwargs))
        profiler = _Profiler([*modules], model.training, show)
        for name, module in modules.items():
            stack.enter_context(with_stand_ins(module, _copy_of_a_buffer))
            stack.callback(setattr, module, "training", module.training)
            module.training = False
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(partial(profiler.enter, name)))
                stack.enter_context(module.register_forward_hook(profiler.leave))
        with torch.no_grad(), profiler:
            model(*inputs, **kwargs)
    return profiler.table


def _copy_of_a_buffer(tensor: Tensor) -> Tensor:
    """Observers move theirs even in evaluation mode."""
    return tensor if isinstance(tensor, nn.Parameter) else tensor.detach().clone()


def _is_on_a_gpu(*values: object) -> bool:
    return any(isinstance(each, Tensor) and each.is_cuda for each in values)


class _Profiler(TorchDispatchMode):  # type: ignore[misc]
    """Unlike a module's hook, it sees functional calls, and the padding that is really used."""

    def __init__(self, names: list[str], training: bool, show: Report) -> None:
        super().__init__()
        self.table, self._seen = Table(), set[Hashable]()
        self._names, self._inside, self._training, self._show = names, names[:1], training, show

    def enter(self, name: str, *_: object) -> None:
        self._inside.append(name)

    def leave(self, *_: object) -> None:
        self._inside.pop()

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        y = op(*args, **kwargs or {})
        if op in PYTORCHS_CONVOLUTIONS:
            geometry, _ = parse_pytorchs(args[0].shape, args[1].shape, args[3:])
            options = aten.with_precision(
                current_options(), backend.is_enabled() and aten.allows_tf32()
            )
        elif (operator := OPERATORS.get(op)) and issubclass(operator, operators.Forward):
            geometry, options = operator.geometry(args), options_among(args)
        else:
            return y
        for direction, call in _calls(geometry, y, *args[:3]):
            if self._training or direction == "forward":
                self._add(direction, replace(call, precision=options.precision))
        return y

    def _add(self, direction: str, call: Call) -> None:
        outlines = (outline(each) for each in call.arrays if each is not None)
        if (key := (call.operation, repr(call.settings), *outlines)) not in self._seen:
            self._seen.add(key)
            self._show(name := self._inside[-1], self._names.index(name), len(self._names))
            on_arrays = partial(replace, call, arrays=(*map(array_of, call.arrays),))
            self.table.append(Result(name, direction, outcome(on_arrays)))


def _calls(
    geometry: Geometry, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None
) -> Iterator[tuple[str, Call]]:
    """The result stands in for its gradient."""

    def like(tensor: Tensor) -> Tensor:
        return empty(tensor, tensor.shape, is_channels_last(tensor))

    yield "forward", geometry.forward(x, w, bias, like(y))
    if geometry.has_gradients(x.shape, w.shape, y.shape):
        yield "grad-input", geometry.grad_input(w, y, like(x))
        yield "grad-weight", geometry.grad_weight(x, y, like(w))
