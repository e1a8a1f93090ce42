"""What the pipeline asks of a device. These classes serve the CPU, and `gpu` overrides them."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from convkern.runtime.libraries import Array
from convkern.streaming.pieces import HostArray


class Queue:
    """Where one entry of `devices` computes, one piece after another."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One thread at a time is inside. Its work is done once it has left, even by an error."""
        with self._lock:
            yield


class Arena:
    """The memory of one thread, which allocates from it inside a `with`."""

    def __enter__(self) -> "Arena":
        return self

    def __exit__(self, *_: object) -> None:
        self.trim()

    def trim(self) -> None:
        """Gives back to the device what no array uses."""


class Processor:
    name = "the CPU"
    module: Any = np
    """The array library: NumPy or CuPy."""

    def use(self) -> None:
        """Makes this the calling thread's device, as all the other methods need."""

    def prepare(self) -> int:
        """Waits for the work that the caller has left on it. Returns the bytes there are to use."""
        return sys.maxsize

    def queue(self) -> Queue:
        return Queue()

    def arena(self, size: int, queue: Queue) -> Arena:
        """The memory for a thread that computes on one of this device's queues."""
        return Arena()

    def adopt(self, result: Array) -> Array:
        """What the function has returned, as an array on this device."""
        return np.asarray(result)

    def pin(self, buffer: HostArray) -> None:
        """Lets the device copy some whole pages of host memory at full speed."""

    def unpin(self, buffer: HostArray) -> None:
        """Undoes `pin`."""

    def copy(self, target: int, source: int, size: int, upward: bool) -> None:
        """Copies from a pinned buffer up to the device, or down, and waits for the end."""
        ctypes.memmove(target, source, size)
