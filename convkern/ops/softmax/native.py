"""Softmax and its gradient by the C of `templates/cpu/softmax.c`."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from convkern.cpu.tiling import Array
from convkern.ir.dim import ceil_div, round_up
from convkern.ir.dtype import DType
from convkern.ir.softmax import SoftmaxProblem
from convkern.jit.cache import usable_cpus
from convkern.jit.host_compiler import library
from convkern.jit.render import render_text

Function = Callable[[object, ctypes.c_long], None]
"""Takes the address of its `_Arguments`, and its threads."""

SUMS, WRITES = 1, 2
VECTOR_BYTES = 64
"""The widest vector that the C may use."""
TILE, LARGEST_TILE = 1 << 14, 1 << 18
"""The elements of a task: usually, and where that saves reading its lines twice."""
WIDTHS = (64, 512)
"""The fewest and the most lines of a task whose vectors run across them."""
FEW_TASKS = 64
THREAD_ELEMENTS = 1 << 15
"""The work that is worth a thread."""
MOST_JOBS = 256


class _Arguments(ctypes.Structure):
    _fields_ = (
        ("tensors", ctypes.c_void_p * 3),
        *((name, ctypes.c_void_p) for name in ("shape", "strides", "totals", "buffers")),
        *((name, ctypes.c_int64) for name in ("buffer_bytes", "axes", "across", "width", "chunk")),
        *((name, ctypes.c_int64) for name in ("passes", "threads", "tasks", "turns")),
    )


class TaskShape(NamedTuple):
    """What one task takes. It depends on the problem alone, and so the result does too."""

    across: bool
    width: int
    chunk: int

    @staticmethod
    def of(problem: SoftmaxProblem) -> "TaskShape":
        inner, length = problem.out.shape[-2:]
        across = (problem.is_inner and inner >= 4) or (length < 16 and inner > length)
        fewest, most = WIDTHS if across else (1, TILE)
        width = min(max(TILE // length // fewest, 1) * fewest, most, inner)
        plenty = int(problem.lines) >= FEW_TASKS * width
        is_whole = width * length <= (LARGEST_TILE if plenty else 2 * TILE)
        return TaskShape(across, width, length if is_whole else 2 * TILE // width)

    def buffer_bytes(self, problem: SoftmaxProblem) -> int:
        size = problem.accumulator.itemsize
        if self.across:
            each = round_up(self.width * size, VECTOR_BYTES) * (self.chunk + 1)
        else:
            each = round_up(self.chunk * size, VECTOR_BYTES) + VECTOR_BYTES
        return each * len(problem.inputs)


def kernel_for(problem: SoftmaxProblem) -> Function | None:
    return _kernel(problem.dtype, problem.dy is not None, problem.log)


def thread_count() -> int:
    """As many as `OMP_NUM_THREADS` says, like NumPy's BLAS and PyTorch, or else one a CPU."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(int(wanted), 1) if wanted.isdecimal() else usable_cpus()


class Jobs:
    """All of a problem's jobs but their addresses and threads."""

    def __init__(self, problem: SoftmaxProblem) -> None:
        tile, (inner, length) = TaskShape.of(problem), problem.out.shape[-2:]
        chunks, tensors = ceil_div(length, tile.chunk), (*problem.inputs, problem.out)
        tasks = int(problem.lines) // inner * ceil_div(inner, tile.width) * chunks
        self._most_threads = min(tasks, ceil_div(problem.out.size, THREAD_ELEMENTS))
        self._problem, self._chunks = problem, chunks
        self._layout = np.array([problem.out.shape, *(t.byte_strides for t in tensors)], np.int64)
        self._job = _Arguments(
            shape=self._layout.ctypes.data,
            strides=self._layout[1:].ctypes.data,
            buffer_bytes=tile.buffer_bytes(problem),
            axes=problem.out.ndim,
            tasks=tasks,
            **tile._asdict(),
        )

    def compute(self, kernel: Function, arrays: Sequence[Array]) -> None:
        job = _Arguments.from_buffer_copy(self._job)
        job.threads = threads = min(thread_count(), self._most_threads)
        buffers = np.empty(threads * job.buffer_bytes + VECTOR_BYTES, np.uint8)
        job.buffers = round_up(buffers.ctypes.data, VECTOR_BYTES)
        job.tensors = tuple(array.ctypes.data for array in arrays)

        def run(passes: int, totals: Array | None = None) -> None:
            job.passes, job.turns = passes, 0
            job.totals = None if totals is None else totals.ctypes.data
            kernel(ctypes.byref(job), ctypes.c_long(threads))

        if self._chunks == 1:
            run(SUMS | WRITES)
        else:
            problem = self._problem
            parts = np.empty((int(problem.lines), self._chunks, 2), problem.accumulator.label)
            run(SUMS, parts)
            run(WRITES, _reduced(parts))


jobs_for = lru_cache(MOST_JOBS)(Jobs)


@np.errstate(all="ignore")
def _reduced(parts: Array) -> Array:
    """The maximum and the sum of each line, from those of its chunks. A gradient's maxima are 0."""
    maxima, sums = np.moveaxis(parts.astype(np.float64), -1, 0)
    peak = maxima.max(1)
    return np.stack([peak, (sums * np.exp(maxima - peak[:, None])).sum(1)], 1).astype(parts.dtype)


@cache
def _kernel(dtype: DType, gradient: bool, log: bool) -> Function | None:
    if (pool := _pool()) is None:
        return None
    loaded = library(render_text("cpu/softmax.c", dtype=dtype, gradient=gradient, log=log))
    return partial(pool.run, loaded.work) if loaded else None


@cache
def _pool() -> ctypes.CDLL | None:
    """The thread pool that all kernels share."""
    return library(render_text("cpu/pool.c"))
