"""Convolutions of converted modules and of `convkern.torch`, round PyTorch's dispatcher.

A network of small layers runs as fast as the host can queue them, so a repeated call checks nothing
again, and under autocast a layer casts its parameters and their gradients among its own kernels.
"""

from collections.abc import Hashable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from convkern.ops import dispatch
from convkern.torch import operators, rehearsal, speculation
from convkern.torch.dispatcher import are_plain, is_watched
from convkern.torch.geometry import parse
from convkern.torch.layer import ChannelsLast, Layer, needs_of, outline, remember
from convkern.torch.passes import Results, Run
from convkern.torch.tensors import (
    TYPES,
    autocast_dtype,
    described,
    gives_channels_last,
    is_channels_last,
)
from convkern.tuning.options import captured_options, remembered_options

_shortcuts: dict[Hashable, "Shortcut | None"] = {}


def find(rank: int, tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> "Shortcut | None":
    """The shortcut for images, weights and any bias, or None if they must go the long way.

    The settings are a precision, and then those of `geometry.parse`.
    """
    if is_watched():
        return None
    if not are_plain(tensors):
        return _rehearsed(rank, tensors, settings)
    device = "cuda" if tensors[0].is_cuda else "cpu"
    key = (
        rank,
        *map(outline, tensors),
        needs_of(tensors),
        tensors[1].is_leaf,
        repr(settings),  # Or 1.0 and True would pass for 1.
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        remembered_options(),
        dispatch.retirements,
    )
    try:
        return _shortcuts[key]
    except KeyError:
        pass
    return remember(_shortcuts, key, _made(rank, tensors, settings))


def _made(rank: int, tensors: tuple[Tensor, ...], settings: tuple[Any, ...]) -> "Shortcut | None":
    """The long way says what is wrong with a call, or else does what no layer can."""
    x, w, *_ = tensors
    are_alike = all(each.dtype in TYPES and each.device == x.device for each in tensors)
    if are_alike and x.ndim == w.ndim == rank + 2 and len({*map(autocast_dtype, tensors)}) == 1:
        with suppress(TypeError, ValueError):
            return Shortcut(tensors, *settings)
    return None


def _rehearsed(rank: int, tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> "Shortcut | None":
    """Under `prepare`, a shortcut that has started to compile, and runs nothing."""
    if not (rehearsal.is_on() and all(isinstance(each, Tensor) for each in tensors)):
        return None
    if shortcut := copy(_made(rank, tensors, settings)):
        rehearsal.note([*filter(None, (shortcut.forward, shortcut.backward))])
        shortcut.forward = rehearsal.idle(shortcut.forward)
    return shortcut


class Shortcut:
    def __init__(self, tensors: tuple[Tensor, ...], precision: str | None, *settings: Any) -> None:
        x, w, *biases = tensors
        dtype, options = autocast_dtype(x), captured_options(precision)
        # A computed weight is cast beforehand, or the graph would keep it in both types.
        casts = False, w.is_leaf and _is_dense(w), all(map(_is_dense, biases))
        self._dtypes = [t.dtype if own else dtype for t, own in zip(tensors, casts, strict=False)]
        """Those in which the forward pass takes the tensors."""
        self._casts_first = self._dtypes != [each.dtype for each in tensors]
        with torch.no_grad():
            x, w, *biases = map(Tensor.to, tensors, self._dtypes)
        geometry, y_shape = parse(x.shape, w.shape, settings)
        last = ChannelsLast(gives_channels_last(x, w), is_channels_last(x), is_channels_last(w))
        used = replace(described("w", w), dtype=TYPES[dtype])
        self._layer = Layer(described("x", x), used, y_shape, geometry, last, x.device, options)
        self._settings = *geometry.for_operator(), *options
        self._strides = x.stride(), w.stride(), self._layer.like_result("dy").strides
        self._needs = needs_of(tensors)
        bias = described("bias", biases[0]) if biases else None
        self.forward = self._layer.forward(TYPES[w.dtype], bias)
        pairs = zip(self._dtypes, self._needs, strict=True)
        wanted = [TYPES[dtype] if needs else None for dtype, needs in pairs]
        self.backward = self._layer.backward(wanted) if any(wanted) else None
        speculation.look_ahead(self._layer, self.forward, TYPES[w.dtype])

    def run(self, *tensors: Tensor) -> Tensor:
        if self._casts_first:
            tensors = (*map(Tensor.to, tensors, self._dtypes),)
        return _apply(self, *tensors) if self.backward else self.forward.run(*tensors)[0]

    def gradients(self, x: Tensor, w: Tensor, dy: Tensor, uncast: Tensor | None) -> Results:
        """`w` is what the forward pass used, and `uncast` any parameter that it was cast from."""
        assert self.backward
        if not (is_watched() or torch.is_grad_enabled()) and are_plain((x, w, dy)):
            run: Run = self.backward.run
            if (strides := (x.stride(), w.stride(), dy.stride())) != self._strides:
                dy = self._layer.laid_out(dy)
                run = run if strides[:2] == self._strides[:2] else self.backward.run_each
            return run(x, w, dy)[: len(self._needs)]
        if uncast is not None and torch.is_grad_enabled():
            w = _CastBefore.apply(w, uncast)
        formulas = operators.gradient_formulas(
            x, w, dy, self._settings, self._layer.geometry.transposed
        )
        triples = zip(formulas, self._dtypes, self._needs, strict=False)
        return (*(formula().to(dtype) if needs else None for formula, dtype, needs in triples),)


class Convolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, shortcut: Shortcut, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
        y, used = shortcut.forward.run(x, w, *bias)
        ctx.shortcut, ctx.uncast = shortcut, w if used is not w and w.requires_grad else None
        ctx.save_for_backward(x, used)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Results:
        return None, *ctx.shortcut.gradients(*ctx.saved_tensors, dy, ctx.uncast)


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


def _is_dense(tensor: Tensor) -> bool:
    """PyTorch keeps the strides of a tensor that has no gaps."""
    return bool(torch.empty_like(tensor).stride() == tensor.stride())
