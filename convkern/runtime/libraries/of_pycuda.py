"""PyCUDA's arrays. It has no current stream, so work goes to the default one."""

import sys
from collections.abc import Callable
from functools import partial

from convkern.ir.dtype import DTYPES
from convkern.ir.tensor import VECTOR_BYTES, Tensor
from convkern.runtime import driver
from convkern.runtime.libraries.base import (
    Array,
    DeviceLibrary,
    Identity,
    StreamMemory,
    Types,
    aligned,
    strided,
)


class PyCuda(DeviceLibrary):
    def __init__(self) -> None:
        self.module = sys.modules["pycuda.gpuarray"]
        self.address = lambda array: int(array.gpudata or 0)
        self.current_device = lambda: -1  # Its own context stack may have any context on top.

    def identify(self, array: Array) -> Identity:
        address = self.address(array)
        view = self, array.shape, array.strides, array.dtype
        return address, (view, driver.owner_of(address), address % VECTOR_BYTES)

    def describe(self, name: str, array: Array, dtypes: Types = DTYPES) -> Tensor:
        ordinal, context = driver.owner_of(address := self.address(array))
        if context and context != driver.device(ordinal).context:
            raise ValueError(
                f"{name} belongs to a context of its own, as pycuda.autoinit makes one: "
                "import pycuda.autoprimaryctx instead"
            )
        return aligned(strided(name, array, address, dtypes))

    def device(self, array: Array) -> int:
        """An empty array has no memory, and counts as on the current GPU."""
        return driver.owner_of(self.address(array))[0]

    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        make, strides = self.module.GPUArray, tensor.byte_strides
        return partial(make, tensor.shape, tensor.dtype.numpy, like.allocator, strides=strides)

    def temporary(self, like: Array) -> Array:
        return self.module.empty_like(like)

    def stream(self, device: int) -> int:
        return 0

    def workspace(self, size: int, device: int, stream: int) -> tuple[object, int]:
        memory = StreamMemory(size, stream)
        return memory, memory.ptr
