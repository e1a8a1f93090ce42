"""Softmax and its logarithm, with their operators."""

from typing import Any

import torch
from torch import Tensor

import convkern as ck
from convkern.ops.call import Call
from convkern.ops.public import call_of
from convkern.ops.softmax.describe import parse_axis
from convkern.torch.registration import OPTIONS, Operator, gradients, register
from convkern.torch.tensors import check
from convkern.tuning.options import captured_options

SETTINGS = f"int axis, bool log, {OPTIONS}"


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`convkern.softmax`. Under CUDA's autocast it works in float32, as PyTorch's does."""
    return _normalised(x, axis, log=False)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`convkern.log_softmax`. Under CUDA's autocast it works in float32, as PyTorch's does."""
    return _normalised(x, axis, log=True)


def _normalised(x: Tensor, axis: int, log: bool) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, got {type(x).__name__}")
    check(x=x)
    if x.ndim == 0:  # PyTorch takes it for a line of one.
        return _normalised(x[None], axis, log)[0]
    if x.is_cuda and x.dtype != torch.float64 and torch.is_autocast_enabled("cuda"):
        x = x.float()
    return _softmax(x, parse_axis(axis, "x", x.shape), log, *captured_options(None))


class _Softmax(Operator):
    schema = f"softmax(Tensor x, {SETTINGS}) -> Tensor"

    @staticmethod
    def allocate(x: Tensor, *settings: Any) -> Tensor:
        return torch.empty_like(x)

    @staticmethod
    def call(out: Tensor, x: Tensor, *settings: Any) -> Call:
        axis, log, *_ = settings
        return call_of(ck.log_softmax if log else ck.softmax, x, axis, out=out)

    @classmethod
    def batched(cls, x: Tensor, axis: int, *others: Any) -> Tensor:
        return cls.op(x, axis + (axis >= 0), *others)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(output)
        ctx.save_for_forward(output)
        ctx.others = inputs[1:]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (y,) = ctx.saved_tensors
        return gradients(ctx, lambda: _gradient(y, dy, *ctx.others))

    @staticmethod
    def jvp(ctx: Any, dx: Tensor, *_: None) -> Tensor:
        (y,) = ctx.saved_tensors
        return _times_jacobian(y, dx, *ctx.others)


class _Gradient(Operator):
    """The gradient of softmax or its logarithm, which is linear in `dy`, but not in `y`."""

    schema = f"softmax_grad(Tensor y, Tensor dy, {SETTINGS}) -> Tensor"

    @staticmethod
    def allocate(y: Tensor, *others: Any) -> Tensor:
        return torch.empty_like(y)

    @staticmethod
    def call(out: Tensor, y: Tensor, dy: Tensor, *settings: Any) -> Call:
        axis, log, *_ = settings
        return call_of(ck.log_softmax_grad if log else ck.softmax_grad, y, dy, axis, out=out)

    @classmethod
    def batched(cls, y: Tensor, dy: Tensor, axis: int, *others: Any) -> Tensor:
        return cls.op(y, dy, axis + (axis >= 0), *others)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> tuple[Tensor | None, ...]:
        (y, dy), (axis, log, *_) = ctx.saved_tensors, ctx.others

        def of_y() -> Tensor:
            if log:
                return -ddx * y.exp() * _total(dy, axis)
            return ddx * (dy - _total(y * dy, axis)) - dy * _total(ddx * y, axis)

        return gradients(ctx, of_y, lambda: _times_jacobian(y, ddx, *ctx.others))

    @staticmethod
    def jvp(ctx: Any, of_y: Tensor, of_dy: Tensor, *_: None) -> Tensor:
        (y, dy), (axis, log, *_settings) = ctx.saved_tensors, ctx.others
        linear = _gradient(y, of_dy, *ctx.others)
        if log:
            return linear - of_y * y.exp() * _total(dy, axis)
        return linear + of_y * (dy - _total(y * dy, axis)) - y * _total(of_y * dy, axis)


_softmax, _gradient = register(_Softmax), register(_Gradient)


def _times_jacobian(y: Tensor, change: Tensor, axis: int, log: bool, *options: Any) -> Tensor:
    """What a change of the logits does to `y`. The Jacobian of softmax is symmetric."""
    if log:
        return change - _total(change * y.exp(), axis)
    return _gradient(y, change, axis, log, *options)


def _total(terms: Tensor, axis: int) -> Tensor:
    return terms.sum(axis, keepdim=True, dtype=terms.dtype)  # Or autocast would choose the type.
