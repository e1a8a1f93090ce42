"""The array libraries: how to read their arrays, and how to get memory and streams from them.

None is imported before one of its arrays has been passed.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cache, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from convkern.problems.dtypes import DTYPES, DType
from convkern.problems.tensor import VECTOR_BYTES, Tensor
from convkern.runtime import driver

Array = Any
"""An array of any of the libraries."""
Shape = tuple[int, ...]
Identity = tuple[int, Hashable]


class Library(ABC):
    address: Callable[[Array], int]

    @abstractmethod
    def identify(self, array: Array) -> Identity:
        """The address, and all that `describe` and `device` depend on. Every call asks for it."""

    @abstractmethod
    def describe(self, name: str, array: Array) -> Tensor: ...

    @abstractmethod
    def device(self, array: Array) -> int | None:
        """The GPU's number, or None for the host."""

    @abstractmethod
    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        """What makes new arrays of a dense description, of the type and on the device of `like`."""

    @abstractmethod
    def temporary(self, like: Array) -> Array:
        """A dense array of the shape, type and memory order of `like`, for use within one call."""


class DeviceLibrary(Library):
    module: Any
    current_device: Callable[[], int]

    @property
    def out_of_memory(self) -> type[Exception]:
        """What a failed allocation raises."""
        return MemoryError

    @abstractmethod
    def stream(self, device: int) -> int:
        """The handle of the library's current stream."""

    @abstractmethod
    def workspace(self, size: int, device: int, stream: int) -> tuple[object, int]:
        """An owner and an address. Work queued on `stream` while the owner lives may use it."""


class NumPy(Library):
    def __init__(self) -> None:
        self.address = attrgetter("ctypes.data")

    def identify(self, array: Array) -> Identity:
        address = array.ctypes.data
        view = self, array.shape, array.strides, array.dtype
        return address, (view, array.flags.writeable, address % VECTOR_BYTES)

    def describe(self, name: str, array: Array) -> Tensor:
        if name == "out" and not array.flags.writeable:
            raise ValueError("out is read-only")
        return _strided(name, array, self.address(array))

    def device(self, array: Array) -> None:
        return None

    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        dtype, strides = like.dtype.newbyteorder("="), _byte_strides(tensor)
        return lambda: np.ndarray(tensor.shape, dtype, strides=strides if tensor.size else None)

    def temporary(self, like: Array) -> Array:
        return np.empty_like(like)


class CuPy(DeviceLibrary):
    def __init__(self) -> None:
        self.module = sys.modules["cupy"]
        self._current_stream = self.module.cuda.get_current_stream
        self._allocate = self.module.cuda.alloc
        self.address = attrgetter("data.ptr")
        self.current_device = self.module.cuda.runtime.getDevice

    def identify(self, array: Array) -> Identity:
        address, device = array.data.ptr, array.data.device_id
        return address, (
            self,
            array.shape,
            array.strides,
            array.dtype,
            device,
            address % VECTOR_BYTES,
        )

    def describe(self, name: str, array: Array) -> Tensor:
        return _aligned(_strided(name, array, self.address(array)))

    def device(self, array: Array) -> int:
        return int(array.data.device_id)

    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        ndarray, allocate, size = self.module.ndarray, self._allocate, tensor.nbytes
        shape, dtype, strides = tensor.shape, like.dtype, _byte_strides(tensor)
        if not size or tensor.strides == Tensor.dense("", tensor.dtype, shape).strides:
            return partial(ndarray, shape, dtype)
        return lambda: ndarray(shape, dtype, allocate(size), strides)

    def temporary(self, like: Array) -> Array:
        cuda, device = self.module.cuda, self.device(like)
        order = sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis]))
        dense = Tensor.dense("out", _dtype("out", like.dtype.name), like.shape, order)
        with like.device:
            owner, address = self.workspace(like.nbytes, device, self.stream(device))
        memory = cuda.MemoryPointer(cuda.UnownedMemory(address, like.nbytes, owner, device), 0)
        return self.module.ndarray(like.shape, like.dtype, memory, _byte_strides(dense))

    def stream(self, device: int) -> int:
        return self._current_stream(device).ptr  # type: ignore[no-any-return]

    def workspace(self, size: int, device: int, stream: int) -> tuple[object, int]:
        if stream and self._current_stream(device).is_capturing():
            # CuPy's pool would lend the memory to other arrays while the graph still uses it.
            memory = _GraphMemory(size, stream)
        else:
            memory = self._allocate(size)
        return memory, memory.ptr


class _GraphMemory:
    """Memory that the graph being captured allocates and frees on each of its runs."""

    def __init__(self, size: int, stream: int) -> None:
        self._stream, self.ptr = stream, 0
        self.ptr = int(driver.call("cuMemAllocAsync", size, stream))

    def __del__(self) -> None:
        if self.ptr:
            driver.call("cuMemFreeAsync", self.ptr, self._stream)


class PyTorch(DeviceLibrary):
    def __init__(self) -> None:
        self.module = sys.modules["torch"]
        self.address = self.module.Tensor.data_ptr
        native = self.module._C  # A build for the CPU lacks some of its functions.
        self.current_device = getattr(native, "_cuda_getDevice", int)
        guards = getattr(getattr(native, "_dynamo", None), "guards", None)
        self._quick_empty = getattr(guards, "_empty_strided_cuda", None)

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
            address % VECTOR_BYTES,
        )

    @property
    def out_of_memory(self) -> type[Exception]:
        return self.module.cuda.OutOfMemoryError  # type: ignore[no-any-return]

    def describe(self, name: str, array: Array) -> Tensor:
        if array.requires_grad:
            raise ValueError(
                f"{name} requires grad, which this function would drop: "
                f"use convkern.torch, or pass {name}.detach()"
            )
        if not array.is_cuda:
            raise TypeError(f"{name} is a tensor on {array.device}: pass a CUDA or a NumPy array")
        if array.layout is not self.module.strided or array.is_neg():
            raise TypeError(f"{name} is sparse or lazily negated: pass a plain strided tensor")
        dtype = _dtype(name, str(array.dtype).removeprefix("torch."))
        alignment = _alignment(self.address(array))
        return _aligned(Tensor(name, dtype, tuple(array.shape), array.stride(), alignment))

    def device(self, array: Array) -> int:
        return int(array.device.index)

    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        return partial(self._empty, tensor.shape, tensor.strides, like.dtype, like.get_device())

    def temporary(self, like: Array) -> Array:
        return self.module.empty_like(like)

    def stream(self, device: int) -> int:
        return self.module._C._cuda_getCurrentRawStream(device)  # type: ignore[no-any-return]

    def workspace(self, size: int, device: int, stream: int) -> tuple[object, int]:
        memory = self._empty((size,), (1,), self.module.uint8, device)
        return memory, memory.data_ptr()

    def _empty(self, shape: Shape, strides: Shape, dtype: Any, device: int) -> Array:
        if self._quick_empty and self.current_device() == device:
            return self._quick_empty(shape, strides, dtype)  # Inductor's way round the dispatcher.
        return self.module.empty_strided(shape, strides, dtype=dtype, device=device)


@cache
def _library_of(kind: type) -> Library | None:
    if issubclass(kind, np.ndarray):
        masked = "numpy.ma" in sys.modules and issubclass(kind, np.ma.MaskedArray)
        return None if masked else _instance(NumPy)
    for module, name, library in (("cupy", "ndarray", CuPy), ("torch", "Tensor", PyTorch)):
        if module in sys.modules and issubclass(kind, getattr(sys.modules[module], name)):
            return _instance(library)
    return None


library_of: Callable[[type], Library | None] = _library_of
"""The library whose own arrays are of a type. Others must be adopted first."""


@cache
def _identifier_of(kind: type) -> Callable[[Array], Identity]:
    library = library_of(kind)
    assert library
    return library.identify


identifier_of: Callable[[type], Callable[[Array], Identity]] = _identifier_of


def adopt(name: str, array: Array) -> Array:
    """The array itself if its library is known, or else a CuPy view of the same device memory."""
    if array is None or library_of(type(array)):
        return array
    dlpack = hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA
    interface = (
        getattr(array, "__cuda_array_interface__", None) if name == "out" or not dlpack else None
    )
    if not dlpack and interface is None:
        raise TypeError(f"{name} must be a CUDA array or a NumPy array, got {type(array).__name__}")
    if name == "out" and interface and interface["data"][1]:
        raise ValueError(f"out is a read-only {type(array).__name__}")
    import cupy

    if dlpack or interface is None:
        return cupy.from_dlpack(array)
    # Given the producer's stream, CuPy would make the host wait for it.
    interfaced = SimpleNamespace(owner=array, __cuda_array_interface__=interface | {"stream": None})
    view = cupy.asarray(interfaced)
    if producer := interface.get("stream"):
        with driver.device(view.device.id).current():
            driver.order_streams(producer, cupy.cuda.get_current_stream(view.device.id).ptr)
    return view


_DLPACK_CUDA = (2, 13)
"""DLPack's numbers for device memory and for managed memory."""


@cache
def _instance(library: Callable[[], Library]) -> Library:
    return library()


def _dtype(name: str, label: str) -> DType:
    if label not in DTYPES:
        raise TypeError(f"{name} has dtype {label}; the dtypes are {', '.join(DTYPES)}")
    return DTYPES[label]


def _alignment(address: int) -> int:
    bits = address | VECTOR_BYTES
    return bits & -bits


def _strided(name: str, array: Array, address: int) -> Tensor:
    """Describes an array whose strides are in bytes."""
    dtype = _dtype(name, array.dtype.name)
    pairs = list(zip(array.shape, array.strides, strict=True))
    if any(size > 1 and stride % dtype.itemsize for size, stride in pairs):
        raise ValueError(f"{name} has strides {array.strides}, which split its elements: copy it")
    strides = tuple(stride // dtype.itemsize for _, stride in pairs)
    return Tensor(name, dtype, array.shape, strides, _alignment(address))


def _aligned(tensor: Tensor) -> Tensor:
    if tensor.alignment < tensor.dtype.itemsize:
        raise ValueError(f"{tensor.name} is not aligned to its {tensor.dtype.label} elements")
    return tensor


def _byte_strides(tensor: Tensor) -> tuple[int, ...]:
    return tuple(stride * tensor.dtype.itemsize for stride in tensor.strides)
