"""The CPU's epilogue: from a tile of accumulators to a tile of the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convkern.cpu.tiling import Array, Shape, Tile
from convkern.ir.dtype import DType
from convkern.ir.epilogue import Epilogue
from convkern.ir.problem import Problem

CHUNK = 2**14
"""The elements taken at once: few enough that the temporaries stay in the processor's cache."""


def double(array: Array) -> np.dtype[Any]:
    """float64, or complex128 for a complex array."""
    return np.dtype(np.complex128 if np.iscomplexobj(array) else np.float64)


@dataclass(frozen=True)
class CpuEpilogue:
    """Works out what is built into an epilogue in float64, and rounds it once."""

    out: Array
    operands: Sequence[Array]
    scalars: Sequence[float]
    epilogue: Epilogue
    accumulator: DType

    @staticmethod
    def of(problem: Problem, arrays: Sequence[Array], scalars: Sequence[float]) -> "CpuEpilogue":
        """The epilogue of a problem, given a view of each of its tensors."""
        *operands, out = arrays[len(problem.inputs) :]
        return CpuEpilogue(out, operands, scalars, problem.epilogue, problem.accumulator)

    @property
    def shape(self) -> Shape:
        return self.out.shape

    def rearranged(self, arrange: Callable[[Array], Array]) -> "CpuEpilogue":
        """The same output with other axes. `arrange` must return a view."""
        return replace(self, out=arrange(self.out), operands=[*map(arrange, self.operands)])

    def zeros(self, tile: Tile) -> Array:
        """The accumulators of a tile, at zero."""
        return np.zeros(self.out[tile].shape, self.accumulator.label)

    def store(self, tile: Tile, acc: Array) -> None:
        """Applies the epilogue to the accumulators in place, and writes them out."""
        if self.epilogue != Epilogue() and acc.size:
            arrays = [acc, *(operand[tile] for operand in self.operands)]
            modes: Any = [["readwrite"], *[["readonly"]] * len(self.operands)]
            wide = [double(acc)] * len(arrays)
            with np.nditer(
                arrays, ("external_loop", "buffered"), modes, wide, "K", "unsafe", buffersize=CHUNK
            ) as chunks:
                for _ in chunks:
                    y, *operands = chunks[:]
                    y[...] = self.epilogue.built_in(y, operands, self.scalars)
        self.out[tile] = acc
