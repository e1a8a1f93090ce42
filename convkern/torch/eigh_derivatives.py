"""The derivatives of `eigh` in both modes and to any order, made of the library's own products.

An eigenpair (w, v) changes by dw = v' dA v and dv = R dA v, where the reduced resolvent R is the
pseudo-inverse of w - A. All pairs go at once, a column each. The derivatives of R need only A and
its own pair, so a tie among the other values spoils no order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convkern.torch.dispatcher import may_differentiate
from convkern.torch.operators import multiply
from convkern.torch.registration import gradients


class EighDerivatives(NamedTuple):
    a: Tensor
    values: Tensor
    vectors: Tensor
    options: Sequence[Any]

    def tangent_of_values(self, da: Tensor) -> Tensor:
        return (self.vectors * multiply(da, self.vectors, *self.options)).sum(-2)

    def tangents(self, da: Tensor) -> tuple[Tensor, Tensor]:
        moved = multiply(da, self.vectors, *self.options)
        return (self.vectors * moved).sum(-2), self._resolve(moved, self._tied())

    def gradient(self, dw: Tensor | None, dv: Tensor | None = None) -> Tensor:
        w, uses_values = self.values[..., None, :], dw is not None
        dw = torch.zeros_like(w) if dw is None else dw[..., None, :]
        if dv is None and not may_differentiate():
            return multiply(self.vectors * dw, self.vectors.mT, *self.options)
        tied = self._tied()
        idle = tied & (dw == 0)
        v = _held(self.vectors, idle)
        left = v * _Untouched.apply(dw, idle)
        if dv is None:
            return multiply(left, v.mT, *self.options)
        # Where f is 0 at an exact tie, V f(w) V' passes 0 to vectors that it depends on. The signs
        # of that: `dw` tells them apart, they alone get no `dv`, or they are at the root of log.
        equal, touched = w == w.mT, (dv != 0).any(-2, keepdim=True)
        alone = (touched | equal).all(-1, keepdim=True) & (dw != 0)
        signs = (dw != dw.mT) | alone | ~touched.any(-1, keepdim=True) | ((w == 1) & uses_values)
        spoilt = torch.where(_any_pair(equal & signs), torch.nan, 1).to(w.dtype)
        return _symmetric(multiply((left + self._resolve(dv, tied)) * spoilt, v.mT, *self.options))

    def _tied(self) -> Tensor:
        """A row that marks the values which rounding cannot tell from another."""
        w, shares = self.values.detach()[..., None, :], self.vectors.detach().square()
        largest = torch.maximum(-w[..., :1], w[..., -1:])
        # The size of the entries that a vector meets, which is small at a graded matrix's far end.
        own = torch.maximum(w.abs(), _dots(shares, (shares * w.abs()).sum(-1, keepdim=True)))
        eps = torch.finfo(w.dtype).eps  # The factors cover measured splits of true ties.
        reach = (2 * eps + _solver_error(w)) * largest + 12 * eps * own
        return ((w - w.mT).abs() <= torch.maximum(reach, reach.mT)).sum(-2, keepdim=True) > 1

    def _resolve(self, b: Tensor, tied: Tensor) -> Tensor:
        """A tied value has no resolvent: its column is 0 if that of `b` is, and else NaN."""
        w, v = _held(self.values[..., None, :], tied), _held(self.vectors, tied)
        x = _Resolve.apply(self.a, w, v, b.masked_fill(tied, 0), *self.options)
        return torch.where(tied, _Untouched.apply(b, tied), x)


class _Resolve(torch.autograd.Function):  # type: ignore[misc]
    """Each column of `b` times the reduced resolvent at its value, in the row `w`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, w: Tensor, v: Tensor, b: Tensor, *options: Any) -> Tensor:
        gaps = (w - w.mT).masked_fill(w == w.mT, torch.inf)
        return multiply(v, multiply(v.mT, b, *options) / gaps, *options)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:4], output)
        ctx.save_for_forward(*inputs[:4], output)
        ctx.options = inputs[4:]

    @staticmethod
    def backward(ctx: Any, y: Tensor) -> tuple[Tensor | None, ...]:
        a, w, v, b, x = ctx.saved_tensors
        z = _Resolve.apply(a, w, v, y, *ctx.options)
        # At an exact tie, `gradient` would take a `dv` that is all 0 for a hidden touch.
        trace = _any_pair(w == w.mT).to(v.dtype) * torch.finfo(v.dtype).tiny
        return gradients(
            ctx,
            lambda: _symmetric(multiply(z, x.mT, *ctx.options)),
            lambda: -_dots(z, x),
            lambda: trace - z * _dots(v, b) - x * _dots(v, y),
            lambda: z,
        )

    @staticmethod
    def jvp(ctx: Any, da: Tensor, dw: Tensor, dv: Tensor, db: Tensor, *_: None) -> Tensor:
        a, w, v, b, x = ctx.saved_tensors
        change = db + multiply(da, x, *ctx.options) - dw * x - dv * _dots(v, b)
        return _Resolve.apply(a, w, v, change, *ctx.options) - v * _dots(dv, x)


class _Untouched(torch.autograd.Function):  # type: ignore[misc]
    """`x`, with NaN for each marked column that is not all 0. Its derivatives fare the same."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, marked: Tensor) -> Tensor:
        return torch.where(marked & (x != 0).any(-2, keepdim=True), torch.nan, x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])
        ctx.save_for_forward(inputs[1])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return _Untouched.apply(dy, *ctx.saved_tensors), None

    @staticmethod
    def jvp(ctx: Any, dx: Tensor, _: object) -> Tensor:
        return _Untouched.apply(dx, *ctx.saved_tensors)


def _solver_error(w: Tensor) -> float:
    """How far it splits a tie, relative to the largest value. The CPU's solver works in float64."""
    eps = torch.finfo(w.dtype if w.is_cuda else torch.float64).eps
    return float(4 * min(w.shape[-1], 16) ** 0.5 * eps)


def _any_pair(marked: Tensor) -> Tensor:
    return marked.triu(1).any((-2, -1), keepdim=True)


def _held(x: Tensor, marked: Tensor) -> Tensor:
    """The marked columns become constants, as their NaN derivatives would outlast a factor of 0."""
    return torch.where(marked, x.detach(), x)


def _dots(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-2, keepdim=True)


def _symmetric(x: Tensor) -> Tensor:
    return torch.add(x / 2, x.mT, alpha=0.5)
