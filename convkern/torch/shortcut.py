"""`conv2d` on plain tensors, once a call of the same description has gone the long way.

A network of small layers runs as fast as the host can queue them, so this checks nothing again.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

import convkern as ck
from convkern.ops.public import call_of
from convkern.selection.options import Options, current_options
from convkern.torch import operators
from convkern.torch.dispatcher import KINDS, ByTensors, is_watched
from convkern.torch.replay import Replayed, Results, Tape
from convkern.torch.tensors import empty, is_channels_last

MOST_LAYERS = 1024

_layers = ByTensors["Layer"](MOST_LAYERS)


def find(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> "Layer | None":
    """The layer of earlier calls with the like of these images, weights and any bias."""
    if is_watched() or type(tensors[0]) not in KINDS:
        return None
    try:
        return _layers.get(_key(tensors, settings), tensors)
    except (RuntimeError, TypeError):  # Nested tensors have no shape, and symbols no hash.
        return None


def remember(tensors: tuple[Tensor, ...], settings: tuple[Any, ...], layer: "Layer") -> None:
    _layers.put(_key(tensors, settings), tensors, layer)


def _key(tensors: tuple[Tensor, ...], settings: tuple[Any, ...]) -> Hashable:
    x = tensors[0]
    autocast = torch.get_autocast_dtype("cuda" if x.is_cuda else "cpu")
    return x.shape, len(tensors), repr(settings), autocast, current_options()


class Layer:
    """Under autocast it casts the parameters and their gradients itself, among its kernels."""

    def __init__(
        self, tensors: tuple[Tensor, ...], y: Tensor, channels_last: bool, settings: tuple[Any, ...]
    ) -> None:
        """From a call's tensors and result, and the last arguments of its operator."""
        self.settings, self._dtype, self._result = settings, y.dtype, (y.shape, channels_last)
        self._dtypes = [each.dtype for each in tensors]
        *self._geometry, options = operators.Settings.of(*settings)
        self._options = Options(*options)
        self.forward, self.backward = Replayed(self._forward).run, Replayed(self._backward).run

    def run(self, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
        if x.dtype is not self._dtype:
            x = x.to(self._dtype)
        if not w.is_leaf:  # Or the graph would keep it alive in both types.
            w = w.to(self._dtype)
        if torch.is_grad_enabled():
            return _apply(self, x, w, *bias)
        return self.forward(None, x, w, *bias)[0]

    def _forward(self, tape: Tape, _: None, x: Tensor, w: Tensor, bias: Any = None) -> Results:
        """The result, and the weights that it was made with."""
        w, y = tape.cast(w, self._dtype), empty(x, *self._result)
        bias = None if bias is None else tape.cast(bias, self._dtype)
        return tape.run(call_of(ck.conv2d, x, w, bias, *self._geometry, out=y), self._options), w

    def _backward(self, tape: Tape, wanted: Any, x: Tensor, w: Tensor, dy: Tensor) -> Results:
        (_, of_x, of_w, *of_bias), was_cast = wanted

        def gradient(function: Any, out: Tensor, dtype: torch.dtype, *arguments: Any) -> Tensor:
            return tape.cast(tape.run(call_of(function, *arguments, out=out), self._options), dtype)

        gradients: list[Tensor | None] = [None] * len(self._dtypes)
        if of_x:
            dx, arguments = _empty_like(x), ((*x.shape,), w, dy, *self._geometry)
            gradients[0] = gradient(ck.conv2d_grad_input, dx, x.dtype, *arguments)
        if of_w:
            dw, arguments = _empty_like(w), (x, (*w.shape,), dy, *self._geometry)
            dtype = self._dtypes[1] if was_cast else w.dtype
            gradients[1] = gradient(ck.conv2d_grad_weight, dw, dtype, *arguments)
        if any(of_bias):
            gradients[2] = gradient(ck.conv2d_grad_bias, dy.new_empty(len(w)), self._dtypes[2], dy)
        return None, *gradients


class Convolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, layer: Layer, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
        y, used = layer.forward(None, x, w, *bias)
        ctx.layer, ctx.uncast = layer, None if used is w else w
        ctx.save_for_backward(x, used)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Results:
        (x, w), layer, needs = ctx.saved_tensors, ctx.layer, ctx.needs_input_grad
        if not (is_watched() or torch.is_grad_enabled()) and (
            gradients := layer.backward((needs, ctx.uncast is not None), x, w, dy)
        ):
            return gradients  # type: ignore[no-any-return]
        if ctx.uncast is not None:  # The values that were used, tied to the graph again.
            w = w + (ctx.uncast - ctx.uncast.detach()).to(w.dtype)
        return (
            None,
            operators.input_gradient_of(x, w, dy, layer.settings) if needs[1] else None,
            operators.weight_gradient_of(x, w, dy, layer.settings) if needs[2] else None,
            *(operators.bias_gradient_of(dy, layer.settings) if n else None for n in needs[3:]),
        )


_apply = super(torch.autograd.Function, Convolution).apply  # It inspects no signature.


def _empty_like(tensor: Tensor) -> Tensor:
    return empty(tensor, tensor.shape, is_channels_last(tensor))
