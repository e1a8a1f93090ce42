"""Softmax and its gradient by the C of `templates/softmax/host.c`."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from convkern.host.views import Array
from convkern.jit.cache import usable_cpus
from convkern.jit.host_compiler import library
from convkern.jit.render import render_text
from convkern.problems.dtypes import DType
from convkern.problems.sizes import ceil_div, round_up
from convkern.problems.softmax import Softmax

Kernel = Callable[[object, ctypes.c_long], None]
"""Takes the address of a `Job`, and its threads."""

SUMS, WRITES = 1, 2
VECTOR_BYTES = 64
"""The widest that the C may use."""
TILE, LARGEST_TILE = 1 << 14, 1 << 18
"""The elements of a task: usually, and where that saves reading its lines twice."""
WIDTHS = (64, 512)
"""The fewest and the most lines of a task whose vectors run across them."""
FEW_TASKS = 64
THREAD_ELEMENTS = 1 << 15
"""The work that is worth a thread."""


class Job(ctypes.Structure):
    _fields_ = (
        ("tensors", ctypes.c_void_p * 3),
        *((name, ctypes.c_void_p) for name in ("shape", "strides", "totals", "buffers")),
        *((name, ctypes.c_int64) for name in ("buffer_bytes", "axes", "across", "width", "chunk")),
        *((name, ctypes.c_int64) for name in ("passes", "threads", "tasks", "turns")),
    )


class Tile(NamedTuple):
    """What one task takes. It depends on the problem alone, and so the result does too."""

    across: bool
    width: int
    chunk: int

    @staticmethod
    def of(problem: Softmax) -> "Tile":
        inner, length = problem.out.shape[-2:]
        across = (problem.is_inner and inner >= 4) or (length < 16 and inner > length)
        fewest, most = WIDTHS if across else (1, TILE)
        width = min(max(TILE // length // fewest, 1) * fewest, most, inner)
        plenty = problem.lines >= FEW_TASKS * width
        is_whole = width * length <= (LARGEST_TILE if plenty else 2 * TILE)
        return Tile(across, width, length if is_whole else 2 * TILE // width)

    def buffer_bytes(self, problem: Softmax) -> int:
        size = problem.dtype.accumulator.itemsize
        if self.across:
            each = round_up(self.width * size, VECTOR_BYTES) * (self.chunk + 1)
        else:
            each = round_up(self.chunk * size, VECTOR_BYTES) + VECTOR_BYTES
        return each * len(problem.inputs)


def kernel_for(problem: Softmax) -> Kernel | None:
    return _kernel(problem.dtype, problem.dy is not None, problem.log)


def thread_count() -> int:
    """As many as `OMP_NUM_THREADS` says, like NumPy's BLAS and PyTorch, or else one a CPU."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(int(wanted), 1) if wanted.isdecimal() else usable_cpus()


def compute(kernel: Kernel, problem: Softmax, arrays: Sequence[Array]) -> None:
    tile, (inner, length) = Tile.of(problem), problem.out.shape[-2:]
    chunks = ceil_div(length, tile.chunk)
    tasks = problem.lines // inner * ceil_div(inner, tile.width) * chunks
    threads = min(thread_count(), tasks, ceil_div(problem.out.size, THREAD_ELEMENTS))
    buffer_bytes = tile.buffer_bytes(problem)
    buffers = np.empty(threads * buffer_bytes + VECTOR_BYTES, np.uint8)
    layout = np.array([problem.out.shape, *(array.strides for array in arrays)], np.int64)

    def run(passes: int, totals: Array | None = None) -> None:
        job = Job(
            tuple(array.ctypes.data for array in arrays),
            layout.ctypes.data,
            layout[1:].ctypes.data,
            None if totals is None else totals.ctypes.data,
            round_up(buffers.ctypes.data, VECTOR_BYTES),
            buffer_bytes,
            problem.out.ndim,
            *tile,
            passes,
            threads,
            tasks,
        )
        kernel(ctypes.byref(job), ctypes.c_long(threads))

    if chunks == 1:
        run(SUMS | WRITES)
    else:
        parts = np.empty((problem.lines, chunks, 2), problem.dtype.accumulator.label)
        run(SUMS, parts)
        run(WRITES, _joined(parts))


def _joined(parts: Array) -> Array:
    """From the top and the sum of each chunk to those of each line. A gradient's tops are 0."""
    tops, sums = np.moveaxis(parts.astype(np.float64), -1, 0)
    top = tops.max(1)
    return np.stack([top, (sums * np.exp(tops - top[:, None])).sum(1)], 1).astype(parts.dtype)


@cache
def _kernel(dtype: DType, gradient: bool, log: bool) -> Kernel | None:
    if (pool := _pool()) is None:
        return None
    loaded = library(render_text("softmax/host.c", dtype=dtype, gradient=gradient, log=log))
    return partial(pool.run, loaded.work) if loaded else None


@cache
def _pool() -> ctypes.CDLL | None:
    """All kernels share its threads."""
    return library(render_text("softmax/host_pool.c"))
