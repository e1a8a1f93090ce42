"""From a tile of sums to a tile of the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convkern.cpu.activations import activate
from convkern.cpu.tiling import Array, Shape, Tile
from convkern.ir.dtype import DType
from convkern.ir.problem import Problem


@dataclass(frozen=True)
class CpuEpilogue:
    """Takes sums, and stores `activation(alpha * sums + bias + beta * addend)`, rounded once."""

    out: Array
    bias: Array | None
    addend: Array | None
    activation: str | None
    alpha: float
    beta: float
    accumulator: DType

    @staticmethod
    def of(problem: Problem, arrays: Sequence[Array], scalars: Sequence[float]) -> "CpuEpilogue":
        """From a view of each of the problem's tensors."""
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
        """Where to add up the sums of a tile."""
        return np.zeros(self.out[tile].shape, self.accumulator.label)

    def store(self, tile: Tile, sums: Array) -> None:
        """Finishes the sums in place and writes them out."""
        if self.alpha != 1:
            sums *= self.alpha
        if self.bias is not None:
            sums += self.bias[tile]
        if self.addend is not None:
            sums += np.multiply(self.addend[tile], self.beta, dtype=sums.dtype)
        if self.activation:
            activate(self.activation, sums)
        self.out[tile] = sums
