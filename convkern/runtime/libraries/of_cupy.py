"""CuPy's arrays."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from convkern.ir.dim import round_up
from convkern.ir.dtype import DTYPES, EVERY_DTYPE
from convkern.ir.tensor import VECTOR_BYTES, Tensor
from convkern.runtime.libraries.base import (
    Allocator,
    Array,
    DeviceLibrary,
    Identity,
    StreamMemory,
    Types,
    aligned,
    strided,
)

SMALL_BYTES, POOL_ALIGNMENT = 64 << 10, 512


class CuPy(DeviceLibrary):
    def __init__(self) -> None:
        self.module = sys.modules["cupy"]
        self._current_stream = self.module.cuda.get_current_stream
        self._allocate = self.module.cuda.alloc
        self.address = attrgetter("data.ptr")
        self.current_device = self.module.cuda.runtime.getDevice

    def identify(self, array: Array) -> Identity:
        data = array.data
        address, device = data.ptr, data.device_id
        key = self, array.shape, array.strides, array.dtype, device, address % VECTOR_BYTES
        return address, key

    def describe(self, name: str, array: Array, dtypes: Types = DTYPES) -> Tensor:
        return aligned(strided(name, array, self.address(array), dtypes))

    def device(self, array: Array) -> int:
        return int(array.data.device_id)

    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        ndarray, allocate, size = self.module.ndarray, self._allocate, tensor.nbytes
        shape, dtype, strides = tensor.shape, tensor.dtype.numpy, tensor.byte_strides
        if not size or _is_in_c_order(tensor):
            return partial(ndarray, shape, dtype)
        return lambda: ndarray(shape, dtype, allocate(size), strides)

    def allocator_of_all(self, tensors: Sequence[Tensor], like: Array) -> Allocator:
        """A small pair of C-contiguous arrays shares one allocation, to save the host's time."""
        are_small = all(0 < each.nbytes <= SMALL_BYTES and _is_in_c_order(each) for each in tensors)
        if not (len(tensors) == 2 and are_small and tensors[0].dtype is tensors[1].dtype):
            return super().allocator_of_all(tensors, like)
        ndarray, allocate, dtype = self.module.ndarray, self._allocate, tensors[0].dtype.numpy
        (first, second), offset = tensors, round_up(tensors[0].nbytes, POOL_ALIGNMENT)
        size = offset + second.nbytes

        def pair() -> tuple[Array, Array]:
            start = allocate(size)
            return ndarray(first.shape, dtype, start), ndarray(second.shape, dtype, start + offset)

        return pair

    def temporary(self, like: Array) -> Array:
        cuda, device = self.module.cuda, self.device(like)
        order = sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis]))
        dense = Tensor.dense("out", EVERY_DTYPE[like.dtype.name], like.shape, order)
        with like.device:
            owner, address = self.workspace(like.nbytes, device, self.stream(device))
        memory = cuda.MemoryPointer(cuda.UnownedMemory(address, like.nbytes, owner, device), 0)
        return self.module.ndarray(like.shape, like.dtype, memory, dense.byte_strides)

    def stream(self, device: int) -> int:
        return self._current_stream(device).ptr  # type: ignore[no-any-return]

    def workspace(self, size: int, device: int, stream: int) -> tuple[object, int]:
        if stream and self._current_stream(device).is_capturing():
            # CuPy's pool would lend the memory to other arrays while the graph still uses it.
            memory = StreamMemory(size, stream)
        else:
            memory = self._allocate(size)
        return memory, memory.ptr


def _is_in_c_order(tensor: Tensor) -> bool:
    return tensor.strides == Tensor.dense("", tensor.dtype, tensor.shape).strides
