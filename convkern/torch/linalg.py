"""The factorisations on tensors, with autograd. Their arguments and results are the library's."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import convkern as ck
from convkern.ops.arguments import choice
from convkern.ops.call import Call
from convkern.ops.linalg.functions import MODES, EighResult, QRResult, check_matrices, parse_uplo
from convkern.ops.public import call_of
from convkern.torch.eigh_derivatives import EighDerivatives
from convkern.torch.qr_derivatives import QrDerivatives
from convkern.torch.registration import OPTIONS, Operator, gradients, options_among, register
from convkern.torch.tensors import TYPES, check, run
from convkern.tuning.options import captured_options


def eigh(a: Tensor, UPLO: str = "L") -> EighResult:
    """`convkern.eigh`. As in PyTorch, derivatives take `a` to stay symmetric."""
    _check(a, square=True)
    return EighResult(*_eigh(a, parse_uplo(UPLO), *captured_options("ieee")))


def eigvalsh(a: Tensor, UPLO: str = "L") -> Tensor:
    """`convkern.eigvalsh`. As in PyTorch, derivatives take `a` to stay symmetric."""
    if forward_ad._current_level >= 0:  # Tangents need the vectors, and ties are judged on both.
        return eigh(a, UPLO).eigenvalues
    _check(a, square=True)
    return _eigvalsh(a, parse_uplo(UPLO), *captured_options("ieee"))


def qr(a: Tensor, mode: str = "reduced") -> QRResult | Tensor:
    """`convkern.qr`. Derivatives need the first min(m, n) columns to be independent."""
    _check(a)
    arguments = a, choice("mode", mode, MODES), *captured_options("ieee")
    return _qr_r(*arguments) if mode == "r" else QRResult(*_qr(*arguments))


def _check(a: object, *, square: bool = False) -> None:
    if not isinstance(a, Tensor):
        raise TypeError(f"a must be a tensor, got {type(a).__name__}")
    check(a=a)
    check_matrices(TYPES[a.dtype], tuple(a.shape), square=square)


class _Factorise(Operator):
    """Its arguments are the matrices, one setting and the options."""

    function: Any

    @classmethod
    def call(cls, out: Any, *arguments: Any) -> Call:
        return call_of(cls.function, *arguments[:2])

    @classmethod
    def _run(cls, *arguments: Any) -> Any:
        results = run(cls.call(None, *arguments), options_among(arguments))
        as_tensor = torch.as_tensor if arguments[0].is_cuda else torch.from_numpy
        return (*map(as_tensor, results),) if isinstance(results, tuple) else as_tensor(results)

    @classmethod
    def batched(cls, *arguments: Any) -> Any:
        return cls.op(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Derivatives need both factors. Where one was left out, they factorise again."""
        kept = output if isinstance(output, tuple) else inputs[:1]
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)
        _, ctx.setting, *ctx.options = inputs


class _Eigh(_Factorise):
    schema = f"eigh(Tensor a, str UPLO, {OPTIONS}) -> (Tensor, Tensor)"
    function = ck.eigh

    @staticmethod
    def allocate(a: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
        return a.new_empty(a.shape[:-1]), a.new_empty(a.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Only higher derivatives need `a`, and only as a place in the graph."""
        _Factorise.setup_context(ctx, inputs, (inputs[0], *output))
        ctx.set_materialize_grads(False)  # So ties do no harm if nothing depends on the vectors.

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return gradients(ctx, lambda: _of_eigh(ctx).gradient(*cotangents))

    @staticmethod
    def jvp(ctx: Any, da: Tensor, *_: None) -> tuple[Tensor, Tensor]:
        return _of_eigh(ctx).tangents(da)


class _Eigvalsh(_Factorise):
    schema = f"eigvalsh(Tensor a, str UPLO, {OPTIONS}) -> Tensor"
    function = ck.eigvalsh

    @staticmethod
    def allocate(a: Tensor, *_: Any) -> Tensor:
        return a.new_empty(a.shape[:-1])

    @staticmethod
    def backward(ctx: Any, dw: Tensor) -> tuple[Tensor | None, ...]:
        return gradients(ctx, lambda: _of_eigh(ctx).gradient(dw))

    @staticmethod
    def jvp(ctx: Any, da: Tensor, *_: None) -> Tensor:
        return _of_eigh(ctx).tangent_of_values(da)


class _Qr(_Factorise):
    schema = f"qr(Tensor a, str mode, {OPTIONS}) -> (Tensor, Tensor)"
    function = ck.qr

    @staticmethod
    def allocate(a: Tensor, mode: str, *_: Any) -> tuple[Tensor, Tensor]:
        *batch, m, n = a.shape
        inner = m if mode == "complete" else torch.sym_min(m, n)
        return a.new_empty((*batch, m, inner)), a.new_empty((*batch, inner, n))

    @staticmethod
    def backward(ctx: Any, dq: Tensor, dr: Tensor) -> tuple[Tensor | None, ...]:
        return gradients(ctx, lambda: _of_qr(ctx).gradient(dq, dr))

    @staticmethod
    def jvp(ctx: Any, da: Tensor, *_: None) -> tuple[Tensor, Tensor]:
        return _of_qr(ctx).tangents(da)


class _QrWithoutQ(_Factorise):
    schema = f"qr_r(Tensor a, str mode, {OPTIONS}) -> Tensor"
    function = ck.qr

    @staticmethod
    def allocate(a: Tensor, *_: Any) -> Tensor:
        return _Qr.allocate(a, "reduced")[1]

    @staticmethod
    def backward(ctx: Any, dr: Tensor) -> tuple[Tensor | None, ...]:
        return gradients(ctx, lambda: _of_qr(ctx).gradient(None, dr))

    @staticmethod
    def jvp(ctx: Any, da: Tensor, *_: None) -> Tensor:
        return _of_qr(ctx).tangents(da)[1]


def _of_eigh(ctx: Any) -> EighDerivatives:
    a, *factors = ctx.saved_tensors
    values, vectors = factors or _eigh(a, ctx.setting, *ctx.options)
    return EighDerivatives(a, values, vectors, ctx.options)


def _of_qr(ctx: Any) -> QrDerivatives:
    kept = ctx.saved_tensors
    q, r = kept if len(kept) == 2 else _qr(*kept, "reduced", *ctx.options)
    if r.shape[-2] > r.shape[-1]:
        raise NotImplementedError(
            'qr of a tall matrix has no derivative in mode "complete", where Q is not unique: '
            'use mode "reduced"'
        )
    return QrDerivatives(q, r, ctx.options)


_eigh, _eigvalsh, _qr, _qr_r = map(register, (_Eigh, _Eigvalsh, _Qr, _QrWithoutQ))
