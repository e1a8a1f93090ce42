"""The definition of softmax and its gradient."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from convkern.arch.target import Target
from convkern.cpu.tiling import Array, fit, tiles
from convkern.ir.algorithm import KernelFamily
from convkern.ir.problem import Check
from convkern.ir.softmax import SoftmaxProblem
from convkern.kernels.check.softmax import check_softmax
from convkern.kernels.softmax import held, streamed
from convkern.ops.softmax import native


class Softmax(SoftmaxProblem):
    kind = "softmax"

    def families(self) -> Sequence[KernelFamily]:
        return held.FAMILY, streamed.FAMILY

    def updates_in_place(self, name: str) -> bool:
        return True

    def checks(self, target: Target, precision: str | None) -> Iterator[Check]:
        yield Check(check_softmax(self, target), self.out.size)

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        """Runs in C where that can be compiled, and else in NumPy, a few lines at a time."""
        if all(array.dtype.isnative for array in arrays) and (kernel := native.kernel_for(self)):
            return native.jobs_for(self).compute(kernel, arrays)
        *inputs, out = arrays
        batch = out.shape[:-1]
        for tile in tiles(batch, fit(batch, lambda shape: 4 * prod(shape) * out.shape[-1])):
            # NumPy sums pairwise only along the finest axis.
            x, *rest = (each[tile].astype(self.accumulator.label, "C") for each in inputs)
            if rest:
                (dy,) = rest
                sums = (dy if self.log else x * dy).sum(-1, keepdims=True)
                out[tile] = dy - np.exp(x) * sums if self.log else x * (dy - sums)
            else:
                x -= x.max(-1, keepdims=True)
                powers = np.exp(x)
                sums = powers.sum(-1, keepdims=True)
                out[tile] = x - np.log(sums) if self.log else powers / sums

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        """PyTorch is given the axes in memory order, or it would make a transposed copy."""
        import torch

        *others, along = map(abs, self.out.strides)
        axis = sum(stride > along for stride in others)
        first, *rest = (each.movedim(-1, axis) for each in operands)
        if not rest:
            return partial(torch.log_softmax if self.log else torch.softmax, first, axis)
        backward = torch._log_softmax_backward_data if self.log else torch._softmax_backward_data
        return partial(backward, rest[0], first, axis, first.dtype)
