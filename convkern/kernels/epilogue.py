"""The epilogue of a mainloop (see `templates/common/epilogue.cuh`)."""

from dataclasses import replace

from convkern.ir.contraction import Contraction, merge_axes
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import Place, Walk, innermost, vector_length


def output_is_m_major(c: Contraction) -> bool:
    """Whether the output's nearest neighbours lie along M, rather than N."""

    def stride(axis: str | None) -> float:
        return abs(int(c.out.offset[axis])) if axis else float("inf")

    m_axes, n_axes = (merge_axes(axes, dict(c.sizes), c.out.forms) for axes in (c.m_axes, c.n_axes))
    return stride(innermost(m_axes)) < stride(innermost(n_axes))


def with_columns_contiguous(c: Contraction) -> Contraction:
    """The contraction or its transpose, whichever has an N-major output."""
    return c.transposed() if output_is_m_major(c) else c


class Output:
    """The output as a kernel addresses it, by batch, row (M) and column (N)."""

    def __init__(self, c: Contraction) -> None:
        self.dtype, self.accumulator, self.epilogue = c.out.dtype, c.accumulator, c.epilogue
        self.scalars = ("alpha", "beta") if c.epilogue.scaled else ()
        self.rows, self.columns = c.m, c.n
        self.bounds = c.out.bounds
        self.forms = [each.offset for each in c.outputs] + [b.coordinate for b in self.bounds]
        # Axes that the inputs keep apart may run on in the output, which allows longer vectors.
        sizes = dict(c.sizes)
        m_axes, n_axes = (merge_axes(axes, sizes, self.forms) for axes in (c.m_axes, c.n_axes))
        sizes = {axis: sizes[axis] for axis in c.batch + m_axes + n_axes}
        self._merged = replace(c, sizes=sizes, m_axes=m_axes, n_axes=n_axes)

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
        """The elements of one store, for a thread with 16 bytes of neighbouring accumulators."""
        return min(self.longest_vector, VECTOR_BYTES // self.accumulator.itemsize)

    @property
    def is_interleaved(self) -> bool:
        """Whether the next row goes on where a few columns leave off, as in a strided dgrad."""
        rows, columns = self.row.legs, self.column.legs
        return bool(rows and len(columns) > 1 and rows[0].move[0] == columns[0].size <= 16)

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
