"""A GPU as a device of the pipeline. This is all of streaming that touches CUDA."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import cupy
import numpy as np

from convkern.runtime.libraries import Array
from convkern.streaming.devices import Arena, Processor, Queue
from convkern.streaming.pieces import HostArray

USABLE = 0.9
"""The share of the free memory to use. The rest is for kernels' code and for other libraries."""

_runtime = cupy.cuda.runtime


class GpuProcessor(Processor):
    module = cupy

    def __init__(self, ordinal: int | None) -> None:
        """An ordinal of None means the calling thread's current GPU."""
        self._ordinal = _runtime.getDevice() if ordinal is None else ordinal
        self.name = f"GPU {self._ordinal}"

    def use(self) -> None:
        _runtime.setDevice(self._ordinal)

    def prepare(self) -> int:
        _runtime.deviceSynchronize()  # The function may read weights that are still being written.
        self._up, self._down = _stream(), _stream()
        pool = cupy.get_default_memory_pool()
        if pool.free_bytes() > _free_bytes():
            pool.free_all_blocks()
        return int(USABLE * _free_bytes())

    def queue(self) -> Queue:
        return _Stream()

    def arena(self, size: int, queue: Queue) -> Arena:
        assert isinstance(queue, _Stream)
        return _Pool(size, queue.stream)

    def adopt(self, result: Array) -> Array:
        if hasattr(result, "__dlpack__") and not isinstance(result, cupy.ndarray | np.ndarray):
            result = cupy.from_dlpack(result)  # Unlike `asarray`, it waits for PyTorch's stream.
        return cupy.asarray(result)

    def pin(self, buffer: HostArray) -> None:
        _runtime.hostRegister(buffer.ctypes.data, buffer.nbytes, 0)

    def unpin(self, buffer: HostArray) -> None:
        with suppress(_runtime.CUDARuntimeError):  # It repeats a kernel's fault, and would hide it.
            _runtime.hostUnregister(buffer.ctypes.data)

    def copy(self, target: int, source: int, size: int, upward: bool) -> None:
        stream = self._up if upward else self._down
        kind = _runtime.memcpyHostToDevice if upward else _runtime.memcpyDeviceToHost
        _runtime.memcpyAsync(target, source, size, kind, stream.ptr)
        _mark(stream).synchronize()


class _Stream(Queue):
    def __init__(self) -> None:
        super().__init__()
        self.stream = _stream()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The wait is outside the lock, so that the next piece's kernels queue up behind these."""
        with ExitStack() as afterwards, super().turn():
            try:
                yield
            finally:
                afterwards.callback(_mark(self.stream).synchronize)


class _Pool(Arena):
    def __init__(self, size: int, stream: Any) -> None:
        self._pool, self._stream, self._entered = cupy.cuda.MemoryPool(), stream, ExitStack()
        self._pool.set_limit(size=max(size, 1))  # To CuPy, 0 is no limit.

    def __enter__(self) -> Arena:
        self._entered.enter_context(self._stream)
        self._entered.enter_context(cupy.cuda.using_allocator(self._malloc))
        return self

    def _malloc(self, size: int) -> Any:
        block = self._pool.malloc(size)
        lease = _Lease(block, self._stream)
        memory = cupy.cuda.UnownedMemory(block.ptr, size, lease, block.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def __exit__(self, *_: object) -> None:
        with self._entered:
            self.trim()

    def trim(self) -> None:
        self._pool.free_all_blocks()


class _Lease:
    """A block that another lane drops must be idle before its own lane can upload into it."""

    def __init__(self, block: Any, stream: Any) -> None:
        self._block, self._stream, self._lane = block, stream, threading.current_thread()

    def __del__(self) -> None:
        if threading.current_thread() is not self._lane and self._lane.is_alive():
            _mark(self._stream).synchronize()


def _stream() -> Any:
    return cupy.cuda.Stream(non_blocking=True)


def _mark(stream: Any) -> Any:
    """An event whose waiter sleeps, and leaves its CPU to the threads that copy."""
    return stream.record(cupy.cuda.Event(block=True, disable_timing=True))


def _free_bytes() -> int:
    return int(_runtime.memGetInfo()[0])
