"""`conv2d` on plain tensors, once a call of the same description has gone the long way.

A network of small layers runs as fast as the host can queue them, so this checks nothing again.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

import convkern as ck
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.ops.public import call_of
from convkern.problems.tensor import VECTOR_BYTES
from convkern.selection.options import Options
from convkern.torch import operators
from convkern.torch.dispatcher import is_idle
from convkern.torch.tensors import array_of, empty, gives_channels_last, is_channels_last

MOST_LAYERS = 1024
_KINDS = frozenset((Tensor, torch.nn.Parameter))

layers: dict[Hashable, "Layer"] = {}
"""By all that their arguments were checked for."""


def description(tensor: Tensor | None) -> Hashable:
    if tensor is None:
        return None
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()


class _Pass:
    """The forward pass or a gradient. It keeps the runner for the way its tensors last lay."""

    class _Last(NamedTuple):
        key: object
        launch: Callable[[list[int]], Tensor]

    def __init__(
        self, make_call: Callable[..., Call], result: tuple[torch.Size, bool], options: Options
    ) -> None:
        """`make_call` takes the arrays and `out`, and `result` is a shape and a memory order."""
        self._make_call, self._result, self._options = make_call, result, options
        self._last = self._Last(None, NotImplemented)

    def __call__(self, layout: Hashable, *tensors: Tensor | None) -> Tensor:
        """The tensors must be as they were, if `layout` is."""
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        key = layout, dispatch.retirements, [address % VECTOR_BYTES for address in addresses]
        if (last := self._last).key == key:
            return last.launch(addresses)
        first = cast(Tensor, tensors[0])
        out = empty(first, *self._result)
        call = self._make_call(*map(array_of, tensors), out=array_of(out))
        dispatch.run(call, self._options)
        if first.is_cuda and (launch := dispatch.replay_of(call, self._options)):
            self._last = self._Last(key, launch)
        return out


class Layer:
    def __init__(self, x: Tensor, w: Tensor, y: Tensor, settings: tuple[Any, ...]) -> None:
        self.settings = settings
        *geometry, options = operators.Settings.of(*settings)
        options, x_shape, w_shape = Options(*options), (*x.shape,), (*w.shape,)

        def forward(x: Any, w: Any, bias: Any, residual: None, out: Any) -> Call:
            return call_of(ck.conv2d, x, w, bias, *geometry, out=out)

        def of_input(w: Any, dy: Any, out: Any) -> Call:
            return call_of(ck.conv2d_grad_input, x_shape, w, dy, *geometry, out=out)

        def of_weight(x: Any, dy: Any, out: Any) -> Call:
            return call_of(ck.conv2d_grad_weight, x, w_shape, dy, *geometry, out=out)

        self.forward = _Pass(forward, (y.shape, gives_channels_last(x, w)), options)
        self.input_gradient = _Pass(of_input, (x.shape, is_channels_last(x)), options)
        self.weight_gradient = _Pass(of_weight, (w.shape, is_channels_last(w)), options)

    def __call__(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        if torch.is_grad_enabled():
            return _apply(x, w, bias, self)
        return self.forward(True, x, w, bias, None)


def remember(key: Hashable, layer: Layer) -> None:
    if len(layers) >= MOST_LAYERS:
        layers.clear()
    layers[key] = layer


class Convolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(x, w)
        return layer.forward(True, x, w, bias, None)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, w), layer, (of_x, of_w, of_bias, _) = ctx.saved_tensors, ctx.layer, ctx.needs_input_grad
        if _is_plain_work(x, w, dy) and not torch.is_grad_enabled():
            layout = description(x), description(w), dy.stride()  # A hook may have repacked them.
            dx = layer.input_gradient(layout, w, dy) if of_x else None
            dw = layer.weight_gradient(layout, x, dy) if of_w else None
        else:
            dx = operators.input_gradient_of(x, w, dy, layer.settings) if of_x else None
            dw = operators.weight_gradient_of(x, w, dy, layer.settings) if of_w else None
        return dx, dw, dy.sum((0, 2, 3)) if of_bias else None, None


_apply = super(torch.autograd.Function, Convolution).apply  # It inspects no signature.


def serves(x: Any, w: Any, bias: Any) -> bool:
    if torch.compiler.is_compiling():
        return False
    tensors = (x, w) if bias is None else (x, w, bias)
    return _KINDS.issuperset(map(type, tensors)) and x.ndim == 4 and _is_plain_work(*tensors)


def _is_plain_work(*tensors: Tensor) -> bool:
    """Whether nothing is looking on, and no derivative goes forward."""
    return (
        not torch.compiler.is_compiling()
        and torch.autograd.forward_ad._current_level < 0
        and is_idle(tensors)
    )
