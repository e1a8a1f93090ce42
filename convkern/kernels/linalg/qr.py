"""Householder QR with the columns in registers (see `templates/linalg/qr.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from convkern.arch.features import KIB, WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div, round_up
from convkern.ir.linalg import QrProblem
from convkern.ir.program import Launch, Program
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.cost import memory_bound
from convkern.kernels.linalg.batch import Batch, arrays_of, seconds

MOST_ROWS, MOST_COLUMNS = 512, 64
MOST_THREADS = 1024
"""The most threads that an SM is to hold, which leaves each 64 registers."""
MOST_WORDS = 64
"""The most registers for a lane's part of a column. A reflection takes as many again."""
SMALL_BLOCK_THREADS, SMALL_BLOCK_BYTES = 128, 32 * KIB
"""The limits up to which small matrices share a block."""


@dataclass(frozen=True, repr=False)
class Householder(Algorithm):
    lanes: int
    """The lanes that share a column."""
    teams: int
    """The columns of a matrix that are in registers at once."""

    name = "householder"

    def build(self, problem: QrProblem, target: Target) -> Program:
        block, batch = _Block(problem, target, self.lanes, self.teams), Batch.of(problem)
        blocks, buffers = block.count, {}
        if block.spills:
            blocks = min(blocks, block.resident * target.multiprocessors)
            buffers = {"reflections": blocks * block.matrices * block.reflection_bytes}
        launch = Launch(
            "linalg/qr.cu",
            dict(dtype=problem.dtype, batch=batch, problem=problem, block=block),
            arrays_of(problem) | {name: name for name in buffers},
            blocks=blocks,
            threads=block.threads,
            shared_bytes=block.shared_bytes,
            wide=batch.wide,
            pdl=True,
        )
        return Program((launch,), buffers)

    def estimate(self, problem: QrProblem, target: Target) -> float:
        block = _Block(problem, target, self.lanes, self.teams)
        k, words, shuffles = problem.reflections, block.words, self.lanes.bit_length() - 1
        warps, abreast = block.threads // WARP, min(WARP // self.lanes, self.teams)
        rounds = [*range(0, problem.columns, self.teams), *range(0, problem.q_columns, self.teams)]
        # The reflections that the last column of each round meets, and those of an average warp.
        steps = sum(min(first + self.teams, k) for first in rounds)
        mean_steps = sum(min(first + (self.teams + abreast) / 2, k) for first in rounds)
        alone = 100 * len(rounds) + steps * (150 + 6.5 * words + 50 * shuffles)
        alone += k * (240 + 8 * words)
        busy = warps * mean_steps * (2.6 * words + 0.5 * shuffles)
        busy += 17 * k * min(block.matrices, warps)
        # The fewer columns a warp has abreast, the shorter its runs in device memory.
        moved = 0.3 * problem.columns + 2.5 * problem.q_columns
        busy += block.matrices * problem.rows * moved / abreast
        return seconds(problem, target, block.count, block.resident, alone, busy)


@dataclass(frozen=True)
class _Block:
    problem: QrProblem
    target: Target
    lanes: int
    teams: int

    @cached_property
    def words(self) -> int:
        """The registers that a lane's part of a column takes."""
        column_bytes = self.problem.rows * self.problem.dtype.itemsize
        return ceil_div(column_bytes, self.lanes * VECTOR_BYTES) * VECTOR_BYTES // 4

    @cached_property
    def reflection_bytes(self) -> int:
        """The size of one matrix's `Reflections` (see `templates/linalg/column.cuh`)."""
        k, itemsize = self.problem.reflections, self.problem.dtype.itemsize
        return (ceil_div(k * self.lanes * self.words * 4 + (k + 1) * itemsize, 16) | 1) * 16

    @property
    def spills(self) -> bool:
        """Whether the reflections go to the workspace, for want of shared memory."""
        return self.reflection_bytes > self.target.block_shared_bytes

    @cached_property
    def matrices(self) -> int:
        by_threads = SMALL_BLOCK_THREADS // (self.lanes * self.teams)
        return max(min(by_threads, SMALL_BLOCK_BYTES // self.reflection_bytes), 1)

    @property
    def count(self) -> int:
        return ceil_div(self.problem.count, self.matrices)

    @property
    def threads(self) -> int:
        return round_up(self.matrices * self.teams * self.lanes, WARP)

    @property
    def shared_bytes(self) -> int:
        return 0 if self.spills else self.matrices * self.reflection_bytes

    @cached_property
    def resident(self) -> int:
        """How many blocks an SM is to hold, which is 0 if it has too few registers for one."""
        registers = 2 * self.words + 8 * self.problem.dtype.itemsize
        held = occupancy(self.target, self.threads, registers, self.shared_bytes).blocks
        return min(held, MOST_THREADS // self.threads, 1 if self.spills else 16)


def candidates(problem: QrProblem, target: Target, precision: str | None) -> Iterator[Householder]:
    if problem.rows > MOST_ROWS or problem.columns > MOST_COLUMNS:
        raise ValueError(
            f"a has matrices of {problem.rows}x{problem.columns}, but on a GPU the limit is "
            f"{MOST_ROWS}x{MOST_COLUMNS}: use cupy.linalg for larger ones"
        )
    width = max(problem.columns, problem.q_columns, 1)
    for lanes in (1, 2, 4, 8, 16, 32):
        if (words := _Block(problem, target, lanes, 1).words) > MOST_WORDS:
            continue
        teams = dict.fromkeys(ceil_div(width, 1 << halvings) for halvings in range(8))
        fitting = [each for each in teams if _Block(problem, target, lanes, each).resident]
        yield from (Householder(lanes, each) for each in fitting[:3])
        if words <= 8:
            return


FAMILY = KernelFamily(candidates, memory_bound)
