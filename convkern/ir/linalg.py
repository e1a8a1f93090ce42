"""The factorisations of a batch of matrices. Their results are dense."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from convkern.ir.problem import Problem
from convkern.ir.tensor import Tensor


@dataclass(frozen=True)
class Factorisation(Problem):
    a: Tensor
    """The matrices lie along its last two axes. The batch is always dynamic."""

    @property
    def inputs(self) -> tuple[Tensor]:
        return (self.a,)

    @property
    def count(self) -> int:
        return prod(self.a.shape[:-2])

    @property
    def rows(self) -> int:
        return self.a.shape[-2]

    @property
    def columns(self) -> int:
        return self.a.shape[-1]

    def _result(self, name: str, *shape: int) -> Tensor:
        return Tensor.dense(name, self.dtype, (*self.a.shape[:-2], *shape))


@dataclass(frozen=True)
class EighProblem(Factorisation):
    """`a = vectors @ diag(values) @ vectors.T`, where one triangle of `a` stands for both."""

    upper: bool
    with_vectors: bool

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        n = self.rows
        values, vectors = self._result("values", n), self._result("vectors", n, n)
        return (values, vectors) if self.with_vectors else (values,)

    @property
    def lower(self) -> Tensor:
        """The view of `a` whose lower triangle is the one to read."""
        *batch, rows, columns = range(self.a.ndim)
        return self.a.transpose(*batch, columns, rows) if self.upper else self.a

    @property
    def flops(self) -> int:
        return self.count * self.rows**3 * (27 if self.with_vectors else 4) // 3


@dataclass(frozen=True)
class QrProblem(Factorisation):
    """`a = q @ r`, where `q` has orthonormal columns and `r` is upper triangular."""

    mode: str
    """NumPy's name for the mode: "reduced", "complete" or "r"."""

    @property
    def reflections(self) -> int:
        return min(self.rows, self.columns)

    @property
    def r_rows(self) -> int:
        return self.rows if self.mode == "complete" else self.reflections

    @property
    def q_columns(self) -> int:
        return 0 if self.mode == "r" else self.r_rows

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        q = self._result("q", self.rows, self.q_columns)
        r = self._result("r", self.r_rows, self.columns)
        return (r,) if self.mode == "r" else (q, r)

    @property
    def flops(self) -> int:
        """Four operations for each entry that a reflection meets."""
        met = sum(
            (self.rows - k) * (self.columns - k + max(self.q_columns - k, 0))
            for k in range(self.reflections)
        )
        return 4 * self.count * met
