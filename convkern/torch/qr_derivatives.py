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
        q, r, _ = self
        quotient = self._product(da[..., : q.shape[-1]], self._inverse())
        c = self._product(q.mT, quotient)
        skew = c.tril(-1) - c.tril(-1).mT
        dr = self._product(q.mT, da) - self._product(skew, r)
        return self._product(q, skew - c) + quotient, dr.triu()

    def gradient(self, dq: Tensor | None, dr: Tensor) -> Tensor:
        q, r, _ = self
        dq, dr = torch.zeros_like(q) if dq is None else dq, dr.triu()
        along_q = self._product(q.mT, dq)
        turn = along_q - self._product(dr, r.mT)
        dividend = dq + self._product(q, (turn - turn.mT).tril() - along_q)
        leading = self._product(dividend, self._inverse().mT)
        return self._product(q, dr) + functional.pad(leading, (0, r.shape[-1] - r.shape[-2]))

    def _inverse(self) -> Tensor:
        """The inverse of R's leading square. Each step joins those of pairs of diagonal blocks."""
        size = self.r.shape[-2]
        square, blocks = self.r[..., :size], torch.arange(size, device=self.r.device)
        inverse, width = torch.diag_embed(1 / square.diagonal(0, -2, -1)), 1
        while width < size:
            corners = (blocks[:, None] % 2 == 0) & (blocks[:, None] + 1 == blocks)
            inverse = inverse - self._product(inverse, square * corners, inverse)
            blocks, width = blocks // 2, 2 * width
        return inverse

    def _product(self, *factors: Tensor) -> Tensor:
        return reduce(lambda left, right: multiply(left, right, *self.options), factors)
