"""`conv2d` on plain tensors, once a call of the same description has gone the long way.

A network of small layers runs as fast as the host can queue them, so this checks nothing again.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import convkern as ck
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.ops.public import call_of
from convkern.problems.tensor import VECTOR_BYTES
from convkern.selection.options import Options
from convkern.torch import operators
from convkern.torch.casts import Cast
from convkern.torch.dispatcher import are_plain
from convkern.torch.tensors import array_of, empty, gives_channels_last, is_channels_last

MOST_LAYERS = 1024

layers: dict[Hashable, "Layer"] = {}
"""By all that their arguments were checked for."""


def description(tensor: Tensor | None) -> Hashable:
    if tensor is None:
        return None
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()


class _Pass:
    """The forward pass or a gradient. It keeps the runner for the way its tensors last lay."""

    def __init__(
        self, make_call: Callable[..., Call], result: tuple[torch.Size, bool], options: Options
    ) -> None:
        """`make_call` takes two arrays, a bias and `out`. `result` is a shape and its order."""
        self._make_call, self._result, self._options = make_call, result, options
        self._last: tuple[object, Callable[[list[int]], Tensor]] = None, NotImplemented

    def __call__(
        self, layout: Hashable, first: Tensor, second: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """The tensors must be as they were, if `layout` is. The forward pass has none."""
        one, two = first.data_ptr(), second.data_ptr()
        three = 0 if bias is None else bias.data_ptr()
        key = (
            layout,
            dispatch.retirements,
            one % VECTOR_BYTES,
            two % VECTOR_BYTES,
            three % VECTOR_BYTES,
        )
        last_key, launch = self._last
        if key == last_key:
            return launch([one, two, three, 0, 0] if layout is None else [one, two, 0])
        out = empty(first, *self._result)
        call = self._make_call(*map(array_of, (first, second, bias, out)))
        dispatch.run(call, self._options)
        if first.is_cuda and (replay := dispatch.replay_of(call, self._options)):
            self._last = key, replay
        return out


class Layer:
    def __init__(
        self, x: Tensor, w: Tensor, y: Tensor, settings: tuple[Any, ...], weight_dtype: torch.dtype
    ) -> None:
        """From the tensors of a call after any cast, and the type that `w` had before."""
        self.settings, self.dtype = settings, y.dtype
        self.narrow, self.widen = Cast(y.dtype), Cast(weight_dtype)
        *geometry, options = operators.Settings.of(*settings)
        options, x_shape, w_shape = Options(*options), (*x.shape,), (*w.shape,)

        def forward(x: Any, w: Any, bias: Any, out: Any) -> Call:
            return call_of(ck.conv2d, x, w, bias, *geometry, out=out)

        def of_input(w: Any, dy: Any, _: None, out: Any) -> Call:
            return call_of(ck.conv2d_grad_input, x_shape, w, dy, *geometry, out=out)

        def of_weight(x: Any, dy: Any, _: None, out: Any) -> Call:
            return call_of(ck.conv2d_grad_weight, x, w_shape, dy, *geometry, out=out)

        self.forward = _Pass(forward, (y.shape, gives_channels_last(x, w)), options)
        self.input_gradient = _Pass(of_input, (x.shape, is_channels_last(x)), options)
        self.weight_gradient = _Pass(of_weight, (w.shape, is_channels_last(w)), options)

    def __call__(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        if x.dtype != self.dtype:
            x = x.to(self.dtype)
        if bias is not None and bias.dtype != self.dtype:
            bias = bias.to(self.dtype)
        if w.dtype != self.dtype and not w.is_leaf:
            w = w.to(self.dtype)
        if torch.is_grad_enabled():
            return _apply(x, w, bias, self)
        return self.forward(None, x, w.to(self.dtype), bias)


def remember(key: Hashable, layer: Layer) -> None:
    if len(layers) >= MOST_LAYERS:
        layers.clear()
    layers[key] = layer


class Convolution(torch.autograd.Function):  # type: ignore[misc]
    """It casts a parameter itself, which spares the graph a node."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> Tensor:
        ctx.layer, ctx.uncast = layer, None
        if w.dtype != layer.dtype:
            ctx.uncast, w = w, layer.narrow.run(w)
        ctx.save_for_backward(x, w)
        return layer.forward(None, x, w, bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, w), layer, (of_x, of_w, of_bias, _) = ctx.saved_tensors, ctx.layer, ctx.needs_input_grad
        if serves(x, w, dy) and not torch.is_grad_enabled():
            layout = description(x), description(w), dy.stride()  # A hook may have repacked them.
            dx = layer.input_gradient(layout, w, dy) if of_x else None
            dw = layer.weight_gradient(layout, x, dy) if of_w else None
            if of_w and ctx.uncast is not None:
                dw = layer.widen.run(dw)
        else:
            if ctx.uncast is not None:  # The values that were used, tied to the graph again.
                w = w + (ctx.uncast - ctx.uncast.detach()).to(w.dtype)
            dx = operators.input_gradient_of(x, w, dy, layer.settings) if of_x else None
            dw = operators.weight_gradient_of(x, w, dy, layer.settings) if of_w else None
        return dx, dw, operators.bias_gradient_of(dy, layer.settings) if of_bias else None, None


_apply = super(torch.autograd.Function, Convolution).apply  # It inspects no signature.


def serves(x: Any, w: Any, other: Any) -> bool:
    """Whether the tensors are plain, nothing is looking on, and no derivative goes forward."""
    return (
        not torch.compiler.is_compiling()
        and forward_ad._current_level < 0
        and are_plain((x, w) if other is None else (x, w, other))
        and x.ndim == 4
    )
