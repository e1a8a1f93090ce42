"""The operators, on channels-first axes. The derivatives of each convolution are the other two.

A result's memory order is an argument, as a compiler may change the strides of axes of length 1.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

import convkern as ck
from convkern.ops.conv.ranks import RANKS
from convkern.ops.conv.windows import Window
from convkern.torch.dispatcher import is_idle, may_differentiate
from convkern.torch.registration import OPTIONS, Operator, gradients, register, run
from convkern.torch.tensors import array_of, empty, gives_channels_last, is_channels_last

RESULT = "SymInt[] shape, bool channels_last"
SETTINGS = f"int[] stride, SymInt[] padding, int[] dilation, int groups, {OPTIONS}"
"""The padding is that before and that after each axis in turn."""


class Settings(NamedTuple):
    stride: tuple[int, ...]
    padding: tuple[tuple[int, ...], ...]
    dilation: tuple[int, ...]
    groups: int
    options: tuple[Any, ...]

    @staticmethod
    def of(
        stride: list[int], padding: list[int], dilation: list[int], groups: int, *options: Any
    ) -> "Settings":
        pairs = zip(padding[::2], padding[1::2], strict=True)
        return Settings((*stride,), (*pairs,), (*dilation,), groups, options)

    def windows(self, sizes: Sequence[int], w: Tensor) -> list[Window]:
        return [*map(Window, sizes[2:], w.shape[2:], self.stride, self.dilation, self.padding)]  # type: ignore[arg-type]


def library_function(name: str, like: Tensor) -> Any:
    """The function for batched tensors like this one. `name` has a field for the rank."""
    return getattr(ck, name.format(like.ndim - 2))


class _Convolve(Operator):
    """Fprop, which can be differentiated only if it has no activation."""

    schema = (
        "conv{}d(Tensor x, Tensor w, Tensor? bias, Tensor? residual, str? activation, "
        f"bool channels_last, {SETTINGS}) -> Tensor"
    )

    @staticmethod
    def allocate(x: Tensor, w: Tensor, *others: Any) -> Tensor:
        outputs = (window.outputs for window in Settings.of(*others[4:]).windows(x.shape, w))
        return empty(x, (x.shape[0], w.shape[0], *outputs), others[3])

    @staticmethod
    def compute(out: Tensor, *arguments: Any) -> None:
        x, w, bias, residual = map(array_of, arguments[:4])
        *geometry, options = Settings.of(*arguments[6:])
        epilogue = {"residual": residual, "activation": arguments[4]}
        run(out, options, library_function("conv{}d", out), x, w, bias, *geometry, **epilogue)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, w), settings = ctx.saved_tensors, _linear_settings(ctx)
        return gradients(
            ctx,
            lambda: input_gradient_of(x, w, dy, settings),
            lambda: weight_gradient_of(x, w, dy, settings),
            lambda: bias_gradient_of(dy, settings),
            lambda: dy,
        )

    @staticmethod
    def jvp(ctx: Any, dx: Tensor, dw: Tensor, bias: Tensor, residual: Tensor, *_: None) -> Tensor:
        (x, w), settings = ctx.saved_tensors, _linear_settings(ctx)
        return _convolve(dx, w, settings, bias, residual) + _convolve(x, dw, settings)


class _Transpose(Operator):
    """The dgrad of the convolution from images of `shape` to `x`, plus a bias."""

    schema = (
        f"conv_transpose{{}}d(Tensor x, Tensor w, Tensor? bias, {RESULT}, {SETTINGS}) -> Tensor"
    )

    @staticmethod
    def allocate(x: Tensor, w: Tensor, *others: Any) -> Tensor:
        return empty(x, *others[1:3])

    @staticmethod
    def compute(out: Tensor, *arguments: Any) -> None:
        x, w, bias = map(array_of, arguments[:3])
        stride, padding, dilation, groups, options = settings = Settings.of(*arguments[5:])
        if bias is None:
            dgrad = library_function("conv{}d_grad_input", out)
            run(out, options, dgrad, tuple(out.shape), w, x, *settings[:4])
            return
        windows = settings.windows(out.shape, w)
        spare = [(each.padded_size - each.span) % each.stride for each in windows]
        transposed = library_function("conv_transpose{}d", out)
        run(out, options, transposed, x, w, bias, stride, padding, spare, groups, dilation)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, w), settings = ctx.saved_tensors, ctx.others[3:]
        return gradients(
            ctx,
            lambda: _convolve(dy, w, settings),
            lambda: weight_gradient_of(dy, w, x, settings),
            lambda: bias_gradient_of(dy, settings),
        )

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
    def compute(out: Tensor, x: Tensor, dy: Tensor, *others: Any) -> None:
        *geometry, options = Settings.of(*others[2:])
        wgrad = library_function("conv{}d_grad_weight", out)
        run(out, options, wgrad, array_of(x), tuple(out.shape), array_of(dy), *geometry)

    @staticmethod
    def backward(ctx: Any, w: Tensor) -> tuple[Tensor | None, ...]:
        (x, dy), settings = ctx.saved_tensors, ctx.others[2:]
        return gradients(
            ctx, lambda: input_gradient_of(x, w, dy, settings), lambda: _convolve(x, w, settings)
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
    def compute(out: Tensor, a: Tensor, b: Tensor, *options: Any) -> None:
        run(out, options, ck.matmul, array_of(a), array_of(b))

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

        return gradients(ctx, lambda: summed(dy, b.mT, a), lambda: summed(a.mT, dy, b))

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


def input_gradient_of(x: Tensor, w: Tensor, dy: Tensor, settings: Sequence[Any]) -> Tensor:
    return transpose(dy, w, None, [*x.shape], is_channels_last(x), *settings)


def weight_gradient_of(x: Tensor, w: Tensor, dy: Tensor, settings: Sequence[Any]) -> Tensor:
    """Wgrad in the memory order of `w`, as optimisers and DistributedDataParallel want."""
    return weight_gradient(x, dy, [*w.shape], is_channels_last(w), *settings)


def bias_gradient_of(dy: Tensor, settings: Sequence[Any]) -> Tensor:
    """PyTorch's own sum is slower, and serves wherever an operator is needed."""
    if torch.compiler.is_compiling() or may_differentiate() or not is_idle((dy,)):
        return dy.sum((0, *range(2, dy.ndim)))
    out, bias_grad = dy.new_empty(dy.shape[1]), library_function("conv{}d_grad_bias", dy)
    run(out, Settings.of(*settings).options, bias_grad, array_of(dy))
    return out
