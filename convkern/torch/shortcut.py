"""`conv2d` on plain tensors, once a call of the same description has gone the long way.

A network of small layers runs as fast as the host can queue them, so this checks nothing again.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

import convkern as ck
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.ops.public import call_of
from convkern.selection.options import Options, current_options
from convkern.torch import operators
from convkern.torch.dispatcher import KINDS, ByTensors, are_plain, is_watched
from convkern.torch.replay import Replayed, Results, Tape
from convkern.torch.tensors import empty, is_channels_last

MOST_LAYERS, MOST_LAYOUTS = 1024, 16

_layers = ByTensors["Layer"](MOST_LAYERS)


def find(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> "Layer | None":
    """The layer of earlier calls with the like of these images, weights and any bias."""
    if is_watched() or type(tensors[0]) not in KINDS:
        return None
    try:
        return _layers.get(_key(tensors, settings), tensors)
    except (AttributeError, RuntimeError, TypeError):  # The long way says what is wrong, if it is.
        return None


def remember(tensors: tuple[Tensor, ...], settings: tuple[Any, ...], layer: "Layer") -> None:
    _layers.put(_key(tensors, settings), tensors, layer)


def _key(tensors: tuple[Tensor, ...], settings: tuple[Any, ...]) -> Hashable:
    x = tensors[0]
    return (
        x.shape,
        len(tensors),
        tensors[1].is_leaf,
        repr(settings),  # Or 1.0 and True would pass for 1.
        torch.get_autocast_dtype("cuda" if x.is_cuda else "cpu"),
        current_options(),
        dispatch.retirements,
    )


class Layer:
    """Under autocast it casts the parameters and their gradients itself, among its kernels."""

    def __init__(
        self, tensors: tuple[Tensor, ...], y: Tensor, channels_last: bool, settings: tuple[Any, ...]
    ) -> None:
        """From a call's tensors and result, and the last arguments of its operator."""
        x, w, *bias = tensors
        self._dtype, self._result = y.dtype, (y.shape, channels_last)
        # A weight that is computed would stay alive in both types.
        self._dtypes = [y.dtype, w.dtype if w.is_leaf else y.dtype, *(b.dtype for b in bias)]
        self._casts_first = [x.dtype, w.dtype] != self._dtypes[:2]
        self._needs = [each.requires_grad for each in tensors]
        *self._geometry, options = operators.Settings.of(*settings)
        self._settings, self._options = settings, Options(*options)
        self.forward = Replayed(self._forward)
        self.backward = ByTensors[Replayed](MOST_LAYOUTS)
        """By how `dy` lies, and the saved tensors too, as a hook may have repacked them."""

    def run(self, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
        if self._casts_first:
            x, w = x.to(self._dtype), w.to(self._dtypes[1])
        if torch.is_grad_enabled():
            return _apply(self, x, w, *bias)
        return self.forward.run(x, w, *bias)[0]

    def gradients(self, x: Tensor, w: Tensor, dy: Tensor, uncast: Tensor | None) -> Results:
        """For a backward pass of a kind that is new, or that cannot be replayed."""
        if not (is_watched() or torch.is_grad_enabled()) and are_plain((x, w, dy)):
            self.backward.put(None, (x, w, dy), replayed := Replayed(self._backward))
            return replayed.run(x, w, dy)
        if uncast is not None:  # The values that were used, tied to the graph again.
            w = w + (uncast - uncast.detach()).to(w.dtype)
        (of_x, of_w, *of_bias), settings = self._needs, self._settings
        return (
            None,
            operators.input_gradient_of(x, w, dy, settings) if of_x else None,
            operators.weight_gradient_of(x, w, dy, settings) if of_w else None,
            *(operators.bias_gradient_of(dy, settings) if each else None for each in of_bias),
        )

    def _forward(self, tape: Tape, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Results:
        """The result, and the weights that it was made with."""
        w, bias = tape.cast(w, self._dtype), None if bias is None else tape.cast(bias, self._dtype)
        call = call_of(ck.conv2d, x, w, bias, *self._geometry, out=empty(x, *self._result))
        return tape.run(call, self._options, self._dtype), w

    def _backward(self, tape: Tape, x: Tensor, w: Tensor, dy: Tensor) -> Results:
        settings = dy, *self._geometry
        calls: tuple[Callable[[], Call], ...] = (
            lambda: call_of(ck.conv2d_grad_input, (*x.shape,), w, *settings, out=_empty_like(x)),
            lambda: call_of(ck.conv2d_grad_weight, x, (*w.shape,), *settings, out=_empty_like(w)),
            lambda: call_of(ck.conv2d_grad_bias, dy, out=dy.new_empty(len(w))),
        )
        return None, *(
            tape.run(call(), self._options, dtype) if needed else None
            for call, dtype, needed in zip(calls, self._dtypes, self._needs, strict=False)
        )


class Convolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, layer: Layer, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
        y, used = layer.forward.run(x, w, *bias)
        ctx.layer, ctx.uncast = layer, None if used is w else w
        ctx.save_for_backward(x, used)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Results:
        tensors, layer = (*ctx.saved_tensors, dy), ctx.layer
        is_final = not (is_watched() or torch.is_grad_enabled())
        if is_final and (replayed := layer.backward.get(None, tensors)):
            return replayed.run(*tensors)  # type: ignore[no-any-return]
        return layer.gradients(*tensors, ctx.uncast)  # type: ignore[no-any-return]


_apply = super(torch.autograd.Function, Convolution).apply  # It inspects no signature.


def _empty_like(tensor: Tensor) -> Tensor:
    return empty(tensor, tensor.shape, is_channels_last(tensor))
