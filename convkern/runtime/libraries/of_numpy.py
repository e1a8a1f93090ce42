"""NumPy's arrays, which are computed on the host."""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from convkern.ir.dtype import DTYPES
from convkern.ir.tensor import VECTOR_BYTES, Tensor
from convkern.runtime.libraries.base import Array, Identity, Library, Types, is_out, strided


class NumPy(Library):
    def __init__(self) -> None:
        self.address = attrgetter("ctypes.data")

    def identify(self, array: Array) -> Identity:
        address = array.ctypes.data
        view = self, array.shape, array.strides, array.dtype
        return address, (view, array.flags.writeable, address % VECTOR_BYTES)

    def describe(self, name: str, array: Array, dtypes: Types = DTYPES) -> Tensor:
        if is_out(name) and not array.flags.writeable:
            raise ValueError(f"{name} is read-only")
        return strided(name, array, self.address(array), dtypes)

    def device(self, array: Array) -> None:
        return None

    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        dtype, strides = tensor.dtype.numpy, tensor.byte_strides
        return lambda: np.ndarray(tensor.shape, dtype, strides=strides if tensor.size else None)

    def temporary(self, like: Array) -> Array:
        return np.empty_like(like)
