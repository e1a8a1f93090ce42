"""Kernels tied to an array library, which gives them their stream, results and workspace."""

import operator
from collections.abc import Callable, Sequence

from convkern.runtime import driver
from convkern.runtime.executable import Launchable
from convkern.runtime.libraries import Array, DeviceLibrary

Allocators = Sequence[Callable[[], Array]]


class Launcher:
    def __init__(
        self,
        kernels: Launchable,
        device: driver.Device,
        library: DeviceLibrary,
        others: Sequence[DeviceLibrary] = (),
    ) -> None:
        """The kernels keep their order with the work on the streams of the `others` too."""
        self._kernels, self._device, self._library, self._others = kernels, device, library, others

    def launch(
        self, addresses: Sequence[int], allocators: Allocators, scalars: Sequence[float] = ()
    ) -> list[Array]:
        """Returns a new array from each allocator. Their addresses follow the given ones."""
        library, ordinal = self._library, self._device.ordinal
        if library.current_device() == ordinal and not self._others:
            try:
                return self._queue(library.stream(ordinal), addresses, allocators, scalars)
            except driver.NoContextError:  # A thread has none until its first use of CUDA.
                pass
        with self._device.current():
            stream = library.stream(ordinal)
            others = {each.stream(ordinal) for each in self._others} - {stream}
            for other in others:
                driver.order_streams(other, stream)
            results = self._queue(stream, addresses, allocators, scalars)
            for other in others:
                driver.order_streams(stream, other)
            return results

    def _queue(
        self,
        stream: int,
        addresses: Sequence[int],
        allocators: Allocators,
        scalars: Sequence[float],
    ) -> list[Array]:
        results, workspace = [*map(operator.call, allocators)], 0
        if size := self._kernels.workspace_bytes:
            _owner, workspace = self._library.workspace(size, self._device.ordinal, stream)
        values = *addresses, *map(self._library.address, results), *scalars
        self._kernels.launch(values, stream, workspace)
        return results
