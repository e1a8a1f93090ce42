"""From a tile of sums to a tile of the result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from convkern.host.activations import activate
from convkern.host.tiling import Shape, Tile
from convkern.host.views import Array, view
from convkern.problems import Problem
from convkern.problems.dtypes import DType


@dataclass(frozen=True)
class Output:
    """Takes sums, and stores `activation(alpha * sums + bias + beta * addend)`, rounded once."""

    out: Array
    bias: Array | None
    addend: Array | None
    activation: str | None
    alpha: float
    beta: float
    accumulator: DType

    @staticmethod
    def of(problem: Problem, arrays: Mapping[str, Array], alpha: float, beta: float) -> "Output":
        epilogue = problem.epilogue
        terms = epilogue.bias, epilogue.addend
        bias, addend = (view(t, arrays[t.name]) if t else None for t in terms)
        out, accumulator = view(problem.out, arrays[problem.out.name]), problem.dtype.accumulator
        return Output(out, bias, addend, epilogue.activation, alpha, beta, accumulator)

    @property
    def shape(self) -> Shape:
        return self.out.shape

    def rearranged(self, arrange: Callable[[Array], Array]) -> "Output":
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
