"""What the pipeline asks of a device, and the CPU's answers."""

import ctypes
import sys
import threading
from abc import ABC, abstractmethod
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


class Device(ABC):
    name: str
    module: Any
    """NumPy or CuPy."""

    @abstractmethod
    def use(self) -> None:
        """Makes this the calling thread's device, as all the other methods need."""

    @abstractmethod
    def prepare(self) -> int:
        """Waits for the work that the caller has left on it. Returns the bytes there are to use."""

    @abstractmethod
    def queue(self) -> Queue: ...

    @abstractmethod
    def arena(self, size: int, queue: Queue) -> Arena:
        """For a thread that computes on one of this device's queues."""

    @abstractmethod
    def adopt(self, result: Array) -> Array:
        """What the function has returned, as an array on this device."""

    @abstractmethod
    def pin(self, buffer: HostArray) -> None:
        """Lets the device copy some whole pages of host memory at full speed."""

    @abstractmethod
    def unpin(self, buffer: HostArray) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int, upward: bool) -> None:
        """From the address of a pinned buffer up to the device, or down. It waits for the end."""


class Cpu(Device):
    name = "the CPU"
    module = np

    def use(self) -> None:
        pass

    def prepare(self) -> int:
        return sys.maxsize

    def queue(self) -> Queue:
        return Queue()

    def arena(self, size: int, queue: Queue) -> Arena:
        return Arena()

    def adopt(self, result: Array) -> Array:
        return np.asarray(result)

    def pin(self, buffer: HostArray) -> None:
        pass

    def unpin(self, buffer: HostArray) -> None:
        pass

    def copy(self, target: int, source: int, size: int, upward: bool) -> None:
        ctypes.memmove(target, source, size)
