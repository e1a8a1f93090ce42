"""The CPU's epilogue: from a tile of accumulators to a tile of the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convkern.cpu.activations import activate
from convkern.cpu.tiling import Array, Shape, Tile
from convkern.ir.dtype import DType
from convkern.ir.problem import Problem


@dataclass(frozen=True)
class CpuEpilogue:
    """Stores `activation(alpha * acc + bias + beta * addend)`, rounded once."""

    out: Array
    bias: Array | None
    addend: Array | None
    activation: str | None
    alpha: float
    beta: float
    accumulator: DType

    @staticmethod
    def of(problem: Problem, arrays: Sequence[Array], scalars: Sequence[float]) -> "CpuEpilogue":
        """The epilogue of a problem, given a view of each of its tensors."""
        epilogue, (*terms, out) = problem.epilogue, arrays[len(problem.inputs) :]
        bias, addend = (terms.pop(0) if t else None for t in (epilogue.bias, epilogue.addend))
        alpha, beta = scalars or (1, 1)
        return CpuEpilogue(out, bias, addend, epilogue.activation, alpha, beta, problem.accumulator)

    @property
    def shape(self) -> Shape:
        return self.out.shape

    def rearranged(self, arrange: Callable[[Array], Array]) -> "CpuEpilogue":
        """The same output with other axes. `arrange` must return a view."""
        bias, addend = (None if a is None else arrange(a) for a in (self.bias, self.addend))
        return replace(self, out=arrange(self.out), bias=bias, addend=addend)

    def zeros(self, tile: Tile) -> Array:
        """The accumulators of a tile, at zero."""
        return np.zeros(self.out[tile].shape, self.accumulator.label)

    def store(self, tile: Tile, acc: Array) -> None:
        """Applies the epilogue to the accumulators in place, and writes them out."""
        if self.alpha != 1:
            acc *= self.alpha
        if self.bias is not None:
            acc += self.bias[tile]
        if self.addend is not None:
            acc += np.multiply(self.addend[tile], self.beta, dtype=acc.dtype)
        if self.activation:
            activate(self.activation, acc)
        self.out[tile] = acc
