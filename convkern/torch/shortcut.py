"""A convolution on plain tensors, once a call of the same description has gone the long way.

A network of small layers runs as fast as the host can queue them, so this checks nothing again.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from convkern.ops import dispatch
from convkern.ops.public import call_of
from convkern.torch import operators
from convkern.torch.dispatcher import KINDS, ByTensors, are_plain, is_watched
from convkern.torch.replay import Replayed, Results, Tape
from convkern.torch.tensors import TYPES, empty, is_channels_last
from convkern.tuning.options import Options, current_options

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


def may_serve(tensors: tuple[Any, ...], rank: int) -> bool:
    return (
        not is_watched()
        and are_plain(tensors)
        and tensors[0].ndim == rank + 2
        and all(each.dtype in TYPES for each in tensors)
    )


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
    """One convolution to replay. Under autocast it casts parameters and gradients itself."""

    def __init__(
        self, tensors: tuple[Tensor, ...], y: Tensor, channels_last: bool, settings: tuple[Any, ...]
    ) -> None:
        """Takes a call's tensors and result, and the last arguments of its operator."""
        x, w, *bias = tensors
        self._dtype, self._result = y.dtype, (y.shape, channels_last)
        # A computed weight is cast beforehand, or the graph would keep it in both types.
        self._dtypes = [y.dtype, w.dtype if w.is_leaf else y.dtype, *(b.dtype for b in bias)]
        self._casts_first = [x.dtype, w.dtype] != self._dtypes[:2]
        self._needs = [each.requires_grad for each in tensors]
        *self._geometry, options = operators.Settings.of(*settings)
        self._settings, self._options = settings, Options(*options)
        self.forward = Replayed(self._forward)
        self.backward = ByTensors[Replayed](MOST_LAYOUTS)
        """A replay for each layout of `dy` and of the saved tensors, which a hook may repack."""

    def run(self, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
        if self._casts_first:
            x, w = x.to(self._dtype), w.to(self._dtypes[1])
        if torch.is_grad_enabled():
            return _apply(self, x, w, *bias)
        return self.forward.run(x, w, *bias)[0]

    def gradients(self, x: Tensor, w: Tensor, dy: Tensor, uncast: Tensor | None) -> Results:
        """The gradients in a backward pass of a kind that is new, or that cannot be replayed."""
        if not (is_watched() or torch.is_grad_enabled()) and are_plain((x, w, dy)):
            self.backward.put(None, (x, w, dy), replayed := Replayed(self._backward))
            return replayed.run(x, w, dy)
        if uncast is not None and torch.is_grad_enabled():
            w = _CastBefore.apply(w, uncast)
        return self._each_needed(
            lambda _: operators.input_gradient_of(x, w, dy, self._settings),
            lambda dtype: operators.weight_gradient_of(x, w, dy, self._settings).to(dtype),
            lambda dtype: operators.bias_gradient_of(dy, self._settings).to(dtype),
        )

    def _forward(self, tape: Tape, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Results:
        """The result, and the weights that it was made with."""
        w, bias = tape.cast(w, self._dtype), None if bias is None else tape.cast(bias, self._dtype)
        fprop = operators.library_function("conv{}d", x)
        call = call_of(fprop, x, w, bias, *self._geometry, out=empty(x, *self._result))
        return tape.run(call, self._options, self._dtype), w

    def _backward(self, tape: Tape, x: Tensor, w: Tensor, dy: Tensor) -> Results:
        def gradient(dtype: torch.dtype, name: str, *arguments: Any, out: Tensor) -> Tensor:
            call = call_of(operators.library_function(name, x), *arguments, out=out)
            return tape.run(call, self._options, dtype)

        of_x, of_w = ((*x.shape,), w, dy, *self._geometry), (x, (*w.shape,), dy, *self._geometry)
        return self._each_needed(
            lambda dtype: gradient(dtype, "conv{}d_grad_input", *of_x, out=_empty_like(x)),
            lambda dtype: gradient(dtype, "conv{}d_grad_weight", *of_w, out=_empty_like(w)),
            lambda dtype: gradient(dtype, "conv{}d_grad_bias", dy, out=dy.new_empty(len(w))),
        )

    def _each_needed(self, *formulas: Callable[[torch.dtype], Tensor]) -> Results:
        """The gradients of the arguments of `Convolution`, of which the first is no tensor."""
        triples = zip(formulas, self._dtypes, self._needs, strict=False)
        return None, *(formula(dtype) if needed else None for formula, dtype, needed in triples)


class Convolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, layer: Layer, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
        y, used = layer.forward.run(x, w, *bias)
        ctx.layer, ctx.uncast = layer, w if used is not w and w.requires_grad else None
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


class _CastBefore(torch.autograd.Function):  # type: ignore[misc]
    """Ties the weights that the forward pass used to those that they were cast from."""

    generate_vmap_rule = True

    @staticmethod
    def forward(used: Tensor, uncast: Tensor) -> Tensor:
        return used.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: object, output: object) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Results:
        return None, gradient


def _empty_like(tensor: Tensor) -> Tensor:
    return empty(tensor, tensor.shape, is_channels_last(tensor))
