"""What the runtime asks of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import call
from typing import Any

from convkern.ir.dtype import DTYPES, DType
from convkern.ir.tensor import VECTOR_BYTES, Tensor
from convkern.runtime import driver

Array = Any
"""An array of any of the libraries."""
Shape = tuple[int, ...]
Identity = tuple[int, Hashable]
Allocator = Callable[[], tuple[Array, ...]]
Types = Mapping[str, DType]


class Library(ABC):
    address: Callable[[Array], int]

    @abstractmethod
    def identify(self, array: Array) -> Identity:
        """The address, and all that `describe` and `device` depend on. Every call asks for it."""

    @abstractmethod
    def describe(self, name: str, array: Array, dtypes: Types = DTYPES) -> Tensor:
        """It refuses an array whose type is not one of those."""

    @abstractmethod
    def device(self, array: Array) -> int | None:
        """The GPU's number, or None for the host."""

    @abstractmethod
    def allocator(self, tensor: Tensor, like: Array) -> Callable[[], Array]:
        """What makes new arrays of a dense description, on the device of `like`."""

    def allocator_of_all(self, tensors: Sequence[Tensor], like: Array) -> Allocator:
        """What makes the results of a call, as `allocator` does."""
        first, *others = every = [self.allocator(tensor, like) for tensor in tensors]
        return (lambda: (*map(call, every),)) if others else lambda: (first(),)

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


def name_the_limit(error: Exception, workspace_bytes: int) -> None:
    """Adds to the message of a workspace's failed allocation. Callers may rely on its type."""
    error.args = (
        f"{error}\nconvkern wanted {workspace_bytes:,} bytes of workspace. "
        "The call runs with none under convkern.options(workspace_limit=0).",
    )


class StreamMemory:
    """Memory that a stream, or each run of a captured graph, allocates and frees in turn."""

    def __init__(self, size: int, stream: int) -> None:
        self._stream, self.ptr = stream, 0
        self.ptr = int(driver.call("cuMemAllocAsync", size, stream))

    def __del__(self) -> None:
        if self.ptr:
            driver.call("cuMemFreeAsync", self.ptr, self._stream)


def is_out(name: str) -> bool:
    """Whether an argument is `out`, or one of a tuple of them."""
    return name.partition("[")[0] == "out"


def dtype_of(name: str, label: str, dtypes: Types = DTYPES) -> DType:
    if label not in dtypes:
        raise TypeError(f"{name} has dtype {label}; the dtypes are {', '.join(dtypes)}")
    return dtypes[label]


def alignment_of(address: int) -> int:
    bits = address | VECTOR_BYTES
    return bits & -bits


def strided(name: str, array: Array, address: int, dtypes: Types) -> Tensor:
    """The description of an array whose strides are in bytes."""
    dtype = dtype_of(name, array.dtype.name, dtypes)
    pairs = list(zip(array.shape, array.strides, strict=True))
    if any(size > 1 and stride % dtype.itemsize for size, stride in pairs):
        raise ValueError(f"{name} has strides {array.strides}, which split its elements: copy it")
    strides = tuple(stride // dtype.itemsize for _, stride in pairs)
    return Tensor(name, dtype, array.shape, strides, alignment_of(address))


def aligned(tensor: Tensor) -> Tensor:
    if tensor.alignment < tensor.dtype.itemsize:
        raise ValueError(f"{tensor.name} is not aligned to its {tensor.dtype.label} elements")
    return tensor
