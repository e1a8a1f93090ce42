"""The derivatives of `qr` in both modes, made of the library's own products."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from convkern.torch.operators import multiply


class QrDerivatives(NamedTuple):
    """Q turns by the skew matrix S that agrees below the diagonal with C = Q' dA / R.

    So dQ = Q (S - C) + dA / R and dR = Q' dA - S R. A division takes only R's leading square, and
    as many columns of dA.
    """

    q: Tensor
    r: Tensor
    options: Sequence[Any]

    def tangents(self, da: Tensor) -> tuple[Tensor, Tensor]:
        q, r, options = self
        quotient = _product(options, da[..., : q.shape[-1]], self._inverse())
        c = _product(options, q.mT, quotient)
        skew = c.tril(-1) - c.tril(-1).mT
        dr = _product(options, q.mT, da) - _product(options, skew, r)
        return _product(options, q, skew - c) + quotient, dr.triu()

    def gradient(self, dq: Tensor | None, dr: Tensor) -> Tensor:
        q, r, options = self
        dq, dr = torch.zeros_like(q) if dq is None else dq, dr.triu()
        along_q = _product(options, q.mT, dq)
        turn = along_q - _product(options, dr, r.mT)
        dividend = dq + _product(options, q, (turn - turn.mT).tril() - along_q)
        leading = _product(options, dividend, self._inverse().mT)
        return _product(options, q, dr) + functional.pad(leading, (0, r.shape[-1] - r.shape[-2]))

    def _inverse(self) -> Tensor:
        """Of R's leading square. Each step joins the inverses of pairs of diagonal blocks."""
        size = self.r.shape[-2]
        square, blocks = self.r[..., :size], torch.arange(size, device=self.r.device)
        inverse, width = torch.diag_embed(1 / square.diagonal(0, -2, -1)), 1
        while width < size:
            corners = (blocks[:, None] % 2 == 0) & (blocks[:, None] + 1 == blocks)
            inverse = inverse - _product(self.options, inverse, square * corners, inverse)
            blocks, width = blocks // 2, 2 * width
        return inverse


def _product(options: Sequence[Any], *factors: Tensor) -> Tensor:
    return reduce(lambda left, right: multiply(left, right, *options), factors)
