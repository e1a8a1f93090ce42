"""Copies between host arrays and a device, through a few reused, pinned buffers.

One CPU core copies far slower than the bus, so many threads fill or empty a buffer, a block each.
It then crosses the bus whole: with so many threads after the GIL, a call to CUDA for each block
would cost more than the block.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress

import numpy as np

from convkern.cpu.tiling import Tile, tiles
from convkern.ir.dim import round_up
from convkern.jit.cache import usable_cpus
from convkern.runtime.libraries import Array, library_of
from convkern.streaming.devices import Processor
from convkern.streaming.pieces import HostArray, empty, native, order_of

BUFFER_BYTES = 2**26
"""A larger piece goes through in sections."""
BLOCK_BYTES = 2**23
"""Smaller blocks would occupy more threads, but cost more to hand out than that gains."""
HUGE_PAGE_BYTES = 2**21
CACHE_LINE_BYTES = 64
MOST_THREADS = 16
"""The most copying threads for one device."""


def thread_count(devices: int) -> int:
    """The copying threads for each of so many devices."""
    return max(min(usable_cpus() // devices, MOST_THREADS), 1)


class Stager:
    """One device's copier. It has as many buffers as it has had callers at once."""

    def __init__(self, device: Processor, threads: int) -> None:
        self._device = device
        self._threads = ThreadPoolExecutor(threads, "convkern-copy")
        self._spare: deque[HostArray] = deque()

    def close(self) -> None:
        self._threads.shutdown()
        self._device.use()
        while self._spare:
            self._device.unpin(self._spare.pop())

    def upload(self, source: HostArray) -> Array:
        """A dense copy in the same memory order. The memory it gets must have no work pending."""
        target = empty(self._device.module, source.shape, source.dtype, order_of(source))
        self._move(source, target, upward=True)
        return target

    def download(self, source: Array, target: HostArray) -> None:
        """Copies a dense array to the host. No work on it may be pending."""
        self._move(target, source, upward=False)

    def download_all_or_none(
        self,
        sources: Sequence[Array],
        targets: Sequence[HostArray],
        gate: AbstractContextManager[None],
    ) -> None:
        """All that can fail comes before the gate, and the targets are written inside it."""
        sizes = [round_up(source.nbytes, CACHE_LINE_BYTES) for source in sources]
        with self._buffer(sum(sizes)) as buffer:
            copies, start = [], 0
            for source, target, size in zip(sources, targets, sizes, strict=True):
                if size:
                    host = target.transpose(order_of(source))
                    staged = np.ndarray(host.shape, native(host.dtype), buffer, start)
                    self._device.copy(staged.ctypes.data, _address(source), staged.nbytes, False)
                    copies.append((host, staged))
                start += size
            with gate:
                for host, staged in copies:
                    self._copy(host, staged)

    def _move(self, host: HostArray, dense: Array, upward: bool) -> None:
        if not host.nbytes:
            return
        address, host = _address(dense), np.atleast_1d(host.transpose(order_of(dense)))
        sections = [host[tile] for tile in _runs(host, BUFFER_BYTES)]
        with self._buffer(sections[0].nbytes) as buffer:
            for section in sections:
                staged = np.ndarray(section.shape, native(section.dtype), buffer)
                if upward:
                    self._copy(staged, section)
                    self._device.copy(address, buffer.ctypes.data, staged.nbytes, upward)
                else:
                    self._device.copy(buffer.ctypes.data, address, staged.nbytes, upward)
                    self._copy(section, staged)
                address += staged.nbytes

    def _copy(self, target: HostArray, source: HostArray) -> None:
        """A copy must not end half done, so it goes on alone if a thread cannot be started."""
        try:
            self._copy_in_blocks(target, source)
        except (RuntimeError, MemoryError):
            self._threads.shutdown()  # It waits for the blocks that were handed out.
            np.copyto(target, source)

    def _copy_in_blocks(self, target: HostArray, source: HostArray) -> None:
        if target.nbytes <= BLOCK_BYTES:
            np.copyto(target, source)
            return
        blocks = _runs(target, BLOCK_BYTES)
        copies = [self._threads.submit(np.copyto, target[each], source[each]) for each in blocks]
        wait(copies)
        for copy in copies:
            copy.result()

    @contextmanager
    def _buffer(self, size: int) -> Iterator[HostArray]:
        buffer = None
        with suppress(IndexError):
            buffer = self._spare.pop()
        if buffer is not None and buffer.nbytes < size:
            self._device.unpin(buffer)
            buffer = None
        if buffer is None:
            buffer = self._new_buffer(size)
        try:
            yield buffer
        finally:
            self._spare.append(buffer)

    def _new_buffer(self, size: int) -> HostArray:
        """Whole pages, touched in parallel and then pinned: CUDA's own allocator is far slower."""
        memory = np.empty(round_up(size, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES, np.uint8)
        start = -memory.ctypes.data % HUGE_PAGE_BYTES
        buffer = memory[start : start - HUGE_PAGE_BYTES]
        self._copy(buffer, np.broadcast_to(np.uint8(0), buffer.shape))
        self._device.pin(buffer)
        return buffer


def _address(array: Array) -> int:
    library = library_of(type(array))
    assert library
    return library.address(array)


def _runs(array: HostArray, size: int) -> Iterator[Tile]:
    """Parts of up to `size` bytes that follow one another in C order. The first is the largest."""
    room = max(size // array.itemsize, 1)
    shape: list[int] = []
    for length in reversed(array.shape):
        shape.insert(0, min(length, room))
        room //= shape[0]
    return tiles(array.shape, shape)
