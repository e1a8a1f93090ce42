"""PyTorch's CUDA tensors."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from convkern.ir.dtype import DTYPES
from convkern.ir.tensor import VECTOR_BYTES, Tensor
from convkern.runtime.libraries.base import (
    Array,
    DeviceLibrary,
    Identity,
    Shape,
    Types,
    aligned,
    alignment_of,
    dtype_of,
)


class PyTorch(DeviceLibrary):
    def __init__(self) -> None:
        self.module = sys.modules["torch"]
        self.address = self.module.Tensor.data_ptr
        native = self.module._C  # A build for the CPU lacks some of its functions.
        self.current_device = getattr(native, "_cuda_getDevice", int)
        self.raw_stream: Callable[[int], int] = getattr(native, "_cuda_getCurrentRawStream", int)
        guards = getattr(getattr(native, "_dynamo", None), "guards", None)
        usual = partial(self._empty_anywhere, device="cuda")
        self.empty_on_current_device = getattr(guards, "_empty_strided_cuda", usual)
        """Inductor's way round the dispatcher, where this PyTorch has it."""

    def identify(self, array: Array) -> Identity:
        address = array.data_ptr()
        return address, (
            self,
            array.shape,
            array.stride(),
            array.dtype,
            array.get_device(),
            array.requires_grad,
            array.is_neg(),
            array.is_conj(),
            address % VECTOR_BYTES,
        )

    @property
    def out_of_memory(self) -> type[Exception]:
        return self.module.cuda.OutOfMemoryError  # type: ignore[no-any-return]

    def describe(self, name: str, array: Array, dtypes: Types = DTYPES) -> Tensor:
        if array.requires_grad:
            raise ValueError(
                f"{name} requires grad, which this function would drop: "
                f"use convkern.torch, or pass {name}.detach()"
            )
        if not array.is_cuda:
            raise TypeError(f"{name} is a tensor on {array.device}: pass a CUDA or a NumPy array")
        if array.layout is not self.module.strided or array.is_neg():
            raise TypeError(f"{name} is sparse or lazily negated: pass a plain strided tensor")
        if array.is_conj():
            raise TypeError(f"{name} is lazily conjugated: pass {name}.resolve_conj()")
        dtype = dtype_of(name, str(array.dtype).removeprefix("torch."), dtypes)
        alignment = alignment_of(self.address(array))
        return aligned(Tensor(name, dtype, tuple(array.shape), array.stride(), alignment))

    def device(self, array: Array) -> int:
        return int(array.device.index)

    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        dtype = getattr(self.module, tensor.dtype.label)
        return partial(self._empty, tensor.shape, tensor.strides, dtype, like.get_device())

    def temporary(self, like: Array) -> Array:
        return self.module.empty_like(like)

    def stream(self, device: int) -> int:
        return self.raw_stream(device)

    def workspace(self, size: int, device: int, stream: int) -> tuple[object, int]:
        memory = self._empty((size,), (1,), self.module.uint8, device)
        return memory, memory.data_ptr()

    def _empty(self, shape: Shape, strides: Shape, dtype: Any, device: int) -> Array:
        if self.current_device() == device:
            return self.empty_on_current_device(shape, strides, dtype)
        return self._empty_anywhere(shape, strides, dtype, device)

    def _empty_anywhere(self, shape: Shape, strides: Shape, dtype: Any, device: int | str) -> Array:
        return self.module.empty_strided(shape, strides, dtype=dtype, device=device)
