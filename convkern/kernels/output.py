"""The epilogue of a main loop (see `templates/gemm/output.cuh`)."""

from dataclasses import dataclass

from convkern.kernels.addressing import Place, Walk, innermost, vector_length
from convkern.problems.contraction import Contraction, Linear
from convkern.problems.dtypes import DType
from convkern.problems.tensor import VECTOR_BYTES


def with_columns_contiguous(contraction: Contraction) -> Contraction:
    """The contraction or its transpose, whichever has the output's neighbours as columns."""

    def stride(axis: str | None) -> float:
        return abs(contraction.out.offset[axis]) if axis else float("inf")

    if stride(innermost(contraction.rows)) < stride(innermost(contraction.columns)):
        return contraction.transposed()
    return contraction


@dataclass(frozen=True)
class Output:
    contraction: Contraction

    @property
    def dtype(self) -> DType:
        return self.contraction.out.dtype

    @property
    def activation(self) -> str | None:
        return self.contraction.activation

    @property
    def scaled(self) -> bool:
        return self.contraction.scaled

    @property
    def scalars(self) -> tuple[str, ...]:
        return ("alpha", "beta") if self.scaled else ()

    @property
    def arrays(self) -> dict[str, str]:
        """The array behind each of the kernel's addresses."""
        c = self.contraction
        roles = {"out": c.out, "bias": c.bias, "addend": c.addend}
        return {role: operand.name for role, operand in roles.items() if operand}

    @property
    def rows(self) -> int:
        return self.contraction.count(self.contraction.rows)

    @property
    def columns(self) -> int:
        return self.contraction.count(self.contraction.columns)

    @property
    def vector(self) -> int:
        c = self.contraction
        sums = VECTOR_BYTES // self.dtype.accumulator.itemsize
        sizes = {axis: size for axis, size in c.sizes.items() if axis not in c.depth}
        return vector_length(c.out, sizes, innermost(c.columns), sums)

    @property
    def batch(self) -> Walk:
        return Walk.over_batch(self._forms, self.contraction)

    @property
    def row(self) -> Walk:
        return Walk.over(self._forms, self.contraction.sizes, self.contraction.rows)

    @property
    def column(self) -> Walk:
        return Walk.over(self._forms, self.contraction.sizes, self.contraction.columns)

    @property
    def next_column(self) -> Place:
        """The move from one column of a vector to the next."""
        return self.column.legs[0].move if self.vector > 1 else self.column.start

    @property
    def _forms(self) -> list[Linear]:
        return [operand.offset for operand in self.contraction.outputs]
