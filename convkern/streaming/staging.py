"""Copies between host arrays and a device, through a few reused buffers.

One core copies far slower than the bus, so a piece is cut into blocks, and each of many threads
takes one block at a time through a buffer. The buffers' size thus has nothing to do with a piece's.
"""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from convkern.host.tiling import tiles
from convkern.runtime.libraries import Array, library_of
from convkern.streaming.devices import Device
from convkern.streaming.pieces import HostArray, empty, native, order_of

BLOCK_BYTES = 2**22
MOST_THREADS = 16
"""For one device. These fill its bus."""


def thread_count(devices: int) -> int:
    """For each of so many devices. Two at least, for the two directions."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min((cores or 1) // devices, MOST_THREADS), 2)


class Stager:
    def __init__(self, device: Device, threads: int) -> None:
        self._device = device
        self._threads = ThreadPoolExecutor(threads, "convkern-copy", initializer=device.use)
        self._spare: deque[HostArray] = deque()

    def close(self) -> None:
        self._threads.shutdown()
        self._spare.clear()

    def upload(self, source: HostArray) -> Array:
        """A dense copy in the same memory order. The memory it gets must have no work pending."""
        target = empty(self._device.module, source.shape, source.dtype, order_of(source))
        self._move(source, target, upward=True)
        return target

    def download(self, source: Array, target: HostArray) -> None:
        """`source` is dense, and no work on it is pending."""
        self._move(target, source, upward=False)

    def _move(self, host: HostArray, dense: Array, upward: bool) -> None:
        library = library_of(type(dense))
        assert library
        address, moves = library.address(dense), []
        try:
            for block in _blocks(host.transpose(order_of(dense))):
                moves.append(self._threads.submit(self._move_block, block, address, upward))
                address += block.nbytes
        finally:
            wait(moves)  # Whatever fails, `dense` outlives the copies.
        for move in moves:
            move.result()

    def _move_block(self, block: HostArray, address: int, upward: bool) -> None:
        try:
            buffer = self._spare.pop()
        except IndexError:
            buffer = self._device.staging_buffer(max(BLOCK_BYTES, block.itemsize))
        staged = np.ndarray(block.shape, native(block.dtype), buffer)
        if upward:
            np.copyto(staged, block)
            self._device.copy(address, buffer.ctypes.data, block.nbytes, upward)
        else:
            self._device.copy(buffer.ctypes.data, address, block.nbytes, upward)
            np.copyto(block, staged)
        self._spare.append(buffer)


def _blocks(array: HostArray) -> Iterator[HostArray]:
    """Views that each fit a buffer, and that follow one another in C order."""
    if not array.nbytes:
        return
    array, room = np.atleast_1d(array), max(BLOCK_BYTES // array.itemsize, 1)
    shape: list[int] = []
    for size in reversed(array.shape):
        shape.insert(0, min(size, room))
        room //= shape[0]
    for tile in tiles(array.shape, shape):
        yield array[tile]
