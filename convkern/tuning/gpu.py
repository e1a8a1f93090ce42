"""All that a search asks of a GPU."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from convkern.ir.program import Program
from convkern.jit.render import lower
from convkern.runtime import driver, timer
from convkern.runtime.executable import Executable
from convkern.runtime.libraries import DeviceLibrary

Launcher = Callable[..., None]
"""Queues a program. It takes a value for each name, and the address of any `workspace`."""


class Gpu:
    """A device, with the memory and the current stream of the caller's array library."""

    def __init__(self, ordinal: int, library: DeviceLibrary) -> None:
        self._device, self._library = driver.device(ordinal), library
        self._owners: list[object] = []
        self.target = self._device.target
        self.cache_bytes = self._device.attribute("L2_CACHE_SIZE")
        with self._device.current():
            self._stream = library.stream(ordinal)

    def is_capturing(self) -> bool:
        with self._device.current():
            return driver.is_capturing(self._stream)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Surrounds the use of all methods below, and gives back what `allocate` took."""
        with self._device.current(), driver.sparing_other_captures():
            try:
                yield
            finally:
                self._owners.clear()

    def allocate(self, size: int) -> int:
        """An address that is a multiple of 256."""
        try:
            owner, address = self._library.workspace(size, self._device.ordinal, self._stream)
        except self._library.out_of_memory as error:
            raise MemoryError(f"{self.target.name} has no room for {size:,} more bytes") from error
        self._owners.append(owner)
        return address

    def load(self, program: Program, names: Sequence[str]) -> Launcher:
        """Compiles a program. Any thread may call this."""
        return partial(Executable(lower(program), self._device, names).launch, stream=self._stream)

    def poison(self, address: int, size: int) -> None:
        """Writes bytes that read as NaN in every type."""
        driver.call("cuMemsetD8Async", address, 0xFF, size, self._stream)

    def read(self, address: int, size: int) -> bytes:
        """Waits for all that is queued."""
        copy = ctypes.create_string_buffer(size)
        driver.call("cuMemcpyDtoHAsync", ctypes.addressof(copy), address, size, self._stream)
        driver.call("cuStreamSynchronize", self._stream)
        return copy.raw

    def time(self, calls: Sequence[timer.Call], samples: int, sample_seconds: float) -> list[float]:
        timings = timer.measure(
            calls, self._device, self._stream, samples=samples, sample_seconds=sample_seconds
        )
        return [timing.seconds for timing in timings]
