"""The epilogue of a main loop (see `templates/common/epilogue.cuh`)."""

from dataclasses import replace

from convkern.ir.contraction import Contraction, merge_axes
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import Place, Walk, innermost, vector_length


def rows_are_contiguous(c: Contraction) -> bool:
    """Whether the output's nearest neighbours are in neighbouring rows, rather than columns."""

    def stride(axis: str | None) -> float:
        return abs(int(c.out.offset[axis])) if axis else float("inf")

    rows, columns = (merge_axes(axes, dict(c.sizes), c.out.forms) for axes in (c.m_axes, c.n_axes))
    return stride(innermost(rows)) < stride(innermost(columns))


def with_columns_contiguous(c: Contraction) -> Contraction:
    """The contraction or its transpose, whichever has the output's neighbours as columns."""
    return c.transposed() if rows_are_contiguous(c) else c


class Output:
    def __init__(self, c: Contraction) -> None:
        self.dtype, self.accumulator, self.epilogue = c.out.dtype, c.accumulator, c.epilogue
        self.scalars = ("alpha", "beta") if c.epilogue.scaled else ()
        self.rows, self.columns = c.m, c.n
        self.bounds = c.out.bounds
        self.forms = [each.offset for each in c.outputs] + [b.coordinate for b in self.bounds]
        # Axes that the inputs keep apart may run on in the output, which allows longer vectors.
        sizes = dict(c.sizes)
        rows, columns = (merge_axes(axes, sizes, self.forms) for axes in (c.m_axes, c.n_axes))
        sizes = {axis: sizes[axis] for axis in c.batch + rows + columns}
        self._merged = replace(c, sizes=sizes, m_axes=rows, n_axes=columns)

    @property
    def arrays(self) -> dict[str, str]:
        """The array behind each of the kernel's addresses."""
        c = self._merged
        roles = {"out": c.out, "bias": c.bias, "addend": c.addend}
        return {role: operand.name for role, operand in roles.items() if operand}

    @property
    def longest_vector(self) -> int:
        c = self._merged
        return vector_length(c.out, c.sizes, innermost(c.n_axes), VECTOR_BYTES)

    @property
    def vector(self) -> int:
        """For a thread that has 16 bytes of neighbouring sums."""
        return min(self.longest_vector, VECTOR_BYTES // self.accumulator.itemsize)

    @property
    def batch(self) -> Walk:
        return Walk.over_batch(self.forms, self._merged)

    @property
    def row(self) -> Walk:
        return Walk.over(self.forms, self._merged.sizes, self._merged.m_axes)

    @property
    def column(self) -> Walk:
        return Walk.over(self.forms, self._merged.sizes, self._merged.n_axes)

    @property
    def next_column(self) -> Place:
        """The move from one column of a vector to the next."""
        return self.column.legs[0].move if self.vector > 1 else self.column.start
