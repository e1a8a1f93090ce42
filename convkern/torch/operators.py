"""The operators, on channels-first axes. The derivatives of each convolution are the other two.

A result's memory order is an argument, as a compiler may change the strides of axes of length 1.
Only the weight gradient conjugates anything, its `x`. The formulas use `conj_physical` for the
rest, which leaves a real tensor as it is.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, ClassVar

import torch
from torch import Tensor

import convkern as ck
from convkern.ops.call import Call
from convkern.ops.conv.ranks import RANKS
from convkern.ops.public import call_of
from convkern.torch.geometry import Geometry
from convkern.torch.registration import OPTIONS, Operator, gradients, register
from convkern.torch.tensors import empty, gives_channels_last, is_channels_last

RESULT = "SymInt[] shape, bool channels_last"
SETTINGS = f"int[] stride, SymInt[] padding, int[] dilation, int groups, {OPTIONS}"
"""The first four are a `Geometry`."""


class Forward(Operator):
    """A convolution or a transposed one. Its first three arguments are `x`, `w` and the bias."""

    transposed: ClassVar[bool]

    @classmethod
    def geometry(cls, arguments: Sequence[Any]) -> Geometry:
        return Geometry.of_operator(arguments[5 if cls.transposed else 6 :], cls.transposed)


class _Convolve(Forward):
    """Fprop, which can be differentiated only if it has no activation."""

    schema = (
        "conv{}d(Tensor x, Tensor w, Tensor? bias, Tensor? residual, str? activation, "
        f"bool channels_last, {SETTINGS}) -> Tensor"
    )
    transposed = False

    @classmethod
    def allocate(cls, *arguments: Any) -> Tensor:
        x, w, *_ = arguments
        outputs = (each.outputs for each in cls.geometry(arguments).windows(x.shape, w.shape))
        return empty(x, (x.shape[0], w.shape[0], *outputs), arguments[5])

    @classmethod
    def call(cls, out: Tensor, *arguments: Any) -> Call:
        x, w, bias, residual, activation, *_ = arguments
        geometry = cls.geometry(arguments)
        return geometry.forward(x, w, bias, out, residual=residual, activation=activation)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, w), settings = ctx.saved_tensors, _linear_settings(ctx)
        return gradients(ctx, *gradient_formulas(x, w, dy, settings, transposed=False), lambda: dy)

    @staticmethod
    def jvp(ctx: Any, dx: Tensor, dw: Tensor, bias: Tensor, residual: Tensor, *_: None) -> Tensor:
        (x, w), settings = ctx.saved_tensors, _linear_settings(ctx)
        return _convolve(dx, w, settings, bias, residual) + _convolve(x, dw, settings)


class _Transpose(Forward):
    """The dgrad of the convolution from images of `shape` to `x`, plus a bias."""

    schema = (
        f"conv_transpose{{}}d(Tensor x, Tensor w, Tensor? bias, {RESULT}, {SETTINGS}) -> Tensor"
    )
    transposed = True

    @staticmethod
    def allocate(x: Tensor, w: Tensor, *others: Any) -> Tensor:
        return empty(x, *others[1:3])

    @classmethod
    def call(cls, out: Tensor, *arguments: Any) -> Call:
        x, w, bias, *_ = arguments
        # Unlike a transposed convolution, a dgrad may have no pixels, and conjugates `w`.
        if bias is None and not (w.is_complex() and out.numel() and x.numel()):
            return Geometry.of_operator(arguments[5:]).grad_input(w, x, out)
        return cls.geometry(arguments).forward(x, w, bias, out)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w = ctx.saved_tensors
        return gradients(ctx, *gradient_formulas(x, w, dy, ctx.others[3:], transposed=True))

    @staticmethod
    def jvp(ctx: Any, dx: Tensor, dw: Tensor, bias: Tensor, *_: None) -> Tensor:
        x, w = ctx.saved_tensors
        return transpose(dx, w, bias, *ctx.others[1:]) + transpose(x, dw, *ctx.others)


class _WeightGradient(Operator):
    schema = f"conv{{}}d_grad_weight(Tensor x, Tensor dy, {RESULT}, {SETTINGS}) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, dy: Tensor, *others: Any) -> Tensor:
        return empty(x, *others[:2])

    @staticmethod
    def call(out: Tensor, x: Tensor, dy: Tensor, *others: Any) -> Call:
        return Geometry.of_operator(others[2:]).grad_weight(x, dy, out)

    @staticmethod
    def backward(ctx: Any, w: Tensor) -> tuple[Tensor | None, ...]:
        (x, dy), settings = ctx.saved_tensors, ctx.others[2:]
        return gradients(
            ctx, lambda: _input_gradient(x, w, dy, settings), lambda: _convolve(x, w, settings)
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _product_rule(weight_gradient, ctx, *tangents)


class _Multiply(Operator):
    """The matrix product of tensors that have two axes or more."""

    schema = f"matmul(Tensor a, Tensor b, {OPTIONS}) -> Tensor"

    @staticmethod
    def allocate(a: Tensor, b: Tensor, *options: Any) -> Tensor:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return a.new_empty((*batch, a.shape[-2], b.shape[-1]))

    @staticmethod
    def call(out: Tensor, a: Tensor, b: Tensor, *options: Any) -> Call:
        return call_of(ck.matmul, a, b, out=out)

    @classmethod
    def batched(cls, a: Tensor, b: Tensor, *options: Any) -> Tensor:
        rank = max(a.ndim, b.ndim)
        return cls.op(*(t[:, *[None] * (rank - t.ndim)] for t in (a, b)), *options)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors

        def summed(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
            if like.ndim == 2:  # The batch joins K, and needs no result of its own.
                left, right = _rows(left.mT).mT, _rows(right)
            return multiply(left, right, *ctx.others).sum_to_size(like.shape)

        return gradients(
            ctx,
            lambda: summed(dy, b.conj_physical().mT, a),
            lambda: summed(a.conj_physical().mT, dy, b),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _product_rule(multiply, ctx, *tangents)


def _register_each_rank(operator: type[Operator]) -> Callable[..., Tensor]:
    """Puts each rank in the schema's name, and returns what calls the one that fits `x`."""
    schemas = {rank + 2: {"schema": operator.schema.format(rank)} for rank in RANKS}
    calls = {n: register(type(operator.__name__, (operator,), each)) for n, each in schemas.items()}

    def call(x: Tensor, *others: Any) -> Tensor:
        return calls[x.ndim](x, *others)

    return call


convolve, transpose = _register_each_rank(_Convolve), _register_each_rank(_Transpose)
weight_gradient, multiply = _register_each_rank(_WeightGradient), register(_Multiply)


def _product_rule(operator: Callable[..., Tensor], ctx: Any, *tangents: Tensor) -> Tensor:
    first, second = ctx.saved_tensors
    return operator(tangents[0], second, *ctx.others) + operator(first, tangents[1], *ctx.others)


def _rows(x: Tensor) -> Tensor:
    """The rows of all its matrices. `flatten` would raise under `is_grads_batched`."""
    return x.reshape(prod(x.shape[:-1]), x.shape[-1])


def _linear_settings(ctx: Any) -> Any:
    _, _, activation, _, *settings = ctx.others
    if activation:
        raise NotImplementedError(
            f"a fused {activation} has no derivative: call the function of convkern.torch instead"
        )
    return settings


def _convolve(
    x: Tensor,
    w: Tensor,
    settings: Sequence[Any],
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    return convolve(x, w, bias, residual, None, gives_channels_last(x, w), *settings)


def _input_gradient(x: Tensor, w: Tensor, dy: Tensor, settings: Sequence[Any]) -> Tensor:
    return transpose(dy, w.conj_physical(), None, [*x.shape], is_channels_last(x), *settings)


def gradient_formulas(
    x: Tensor, w: Tensor, dy: Tensor, settings: Sequence[Any], transposed: bool
) -> tuple[Callable[[], Tensor], ...]:
    """For `x`, `w` and the bias. That of `w` has its memory order, as optimisers and DDP want."""

    def of_x() -> Tensor:
        if transposed:
            return _convolve(dy, w.conj_physical(), settings)
        return _input_gradient(x, w, dy, settings)

    def of_w() -> Tensor:
        others = [*w.shape], is_channels_last(w), *settings
        if transposed:  # The two change places, and so the wrong one is conjugated.
            return weight_gradient(dy, x, *others).conj_physical()
        return weight_gradient(x, dy, *others)

    return of_x, of_w, lambda: dy.sum((0, *range(2, dy.ndim)))
