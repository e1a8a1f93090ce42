"""Symmetric eigenproblems, by tridiagonalisation and QL (see `templates/linalg/eigh.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass

from convkern.arch.features import KIB, WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div
from convkern.ir.linalg import EighProblem
from convkern.ir.program import Launch, Program
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.cost import memory_bound
from convkern.kernels.linalg.batch import Batch, arrays_of, seconds

MOST_ROWS = 64
EXTRA_COLUMNS = 5
BLOCK_BYTES, MOST_WARPS = 16 * KIB, 4
"""Warps share a block only to get round a multiprocessor's limit on blocks."""
REGISTERS = 64


@dataclass(frozen=True, repr=False)
class Tridiagonal(Algorithm):
    rows: int
    """The rows of each lane. With more, a warp takes more matrices at once, and takes longer."""

    name = "tridiagonal"

    def build(self, problem: EighProblem, target: Target) -> Program:
        batch, (teams, warp_bytes) = Batch.of(problem), self._warp(problem)
        warps = min(max(BLOCK_BYTES // warp_bytes, 1), MOST_WARPS)
        launch = Launch(
            "linalg/eigh.cu",
            dict(dtype=problem.dtype, batch=batch, size=problem.rows, rows=self.rows),
            arrays_of(problem),
            blocks=ceil_div(problem.count, warps * teams),
            threads=warps * WARP,
            shared_bytes=warps * warp_bytes,
            wide=batch.wide,
            pdl=True,
        )
        return Program((launch,))

    def estimate(self, problem: EighProblem, target: Target) -> float:
        n, width = problem.rows, problem.dtype.itemsize // 4
        teams, warp_bytes = self._warp(problem)
        words = self.rows * width * (1 + problem.with_vectors)
        # There are about 2 n sweeps, and n * n rotations.
        rotation = 60 + 60 * width + 130 * problem.with_vectors + 4 * words
        alone = 2200 * n * width + n * n * rotation
        busy = 80 * n * width + 8 * n * n * (width + words)
        resident = occupancy(target, WARP, REGISTERS, warp_bytes).blocks
        return seconds(problem, target, ceil_div(problem.count, teams), resident, alone, busy)

    def _warp(self, problem: EighProblem) -> tuple[int, int]:
        """The teams of a warp, and its shared memory."""
        lanes = max(ceil_div(problem.rows, self.rows), 1)
        teams, padded = WARP // lanes, lanes * self.rows
        return teams, (padded + EXTRA_COLUMNS) * teams * padded * problem.dtype.itemsize


def candidates(problem: EighProblem, target: Target, precision: str | None) -> Iterator[Algorithm]:
    n = problem.rows
    if n > MOST_ROWS:
        raise ValueError(
            f"a has matrices of {n}x{n}, but on a GPU the limit is {MOST_ROWS}x{MOST_ROWS}: "
            "use cupy.linalg for larger ones"
        )
    for rows in (4, 2, 1):
        useful = rows == 1 or rows < 2 * n
        if useful and n <= rows * WARP and rows * problem.dtype.itemsize <= VECTOR_BYTES:
            yield Tridiagonal(rows)


FAMILY = KernelFamily(candidates, memory_bound)
