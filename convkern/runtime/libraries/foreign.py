"""Arrays of libraries that we know only through DLPack or `__cuda_array_interface__`.

Such a library does not know of our stream, and may reuse an array's memory as soon as the caller
drops it. So an array is borrowed, and given back only once our kernels have finished.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, NamedTuple

from convkern.runtime import driver
from convkern.runtime.libraries.base import Array, is_out

_DLPACK_CUDA = (2, 13)
"""DLPack's numbers for device memory and for managed memory."""
_DLPACK_READ_ONLY, _DLPACK_IS_COPIED = 1, 2

_waiters = ThreadPoolExecutor(thread_name_prefix="convkern-foreign")


class Loan(NamedTuple):
    view: Array
    """A CuPy array of the same memory, which keeps its owner alive."""
    producer: int | None
    """The stream that the owner works on, if it names one."""

    def end(self) -> None:
        """Ends the loan after the view's launches, which CuPy's current stream must follow."""
        device = driver.device(self.view.device.id)
        with device.current():
            stream = _current_stream(self.view)
            if self.producer:
                driver.order_streams(stream, self.producer)
            if driver.is_capturing(stream):  # A graph's arrays are the caller's to keep.
                return
            event = driver.recorded_event(stream)
        try:
            _waiters.submit(self._outlive, device, event)
        except RuntimeError:  # The main thread has ended, and the pool with it.
            self._outlive(device, event)

    def _outlive(self, device: driver.Device, event: object) -> None:
        with device.current(), driver.sparing_other_captures():
            driver.call("cuEventSynchronize", event)
            driver.call("cuEventDestroy", event)


def borrow(name: str, array: Array) -> Loan:
    """Work on CuPy's current stream sees all that the owner has queued for the array so far."""
    dlpack = hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA
    interface = _interface_of(array, optional=dlpack)
    if not dlpack and interface is None:
        raise TypeError(f"{name} must be a CUDA array or a NumPy array, got {type(array).__name__}")
    if is_out(name) and interface and interface["data"][1]:
        raise ValueError(f"{name} is a read-only {type(array).__name__}")
    import cupy

    producer = (interface or {}).get("stream")
    if dlpack or interface is None:
        return Loan(cupy.from_dlpack(Writable(array) if is_out(name) else array), producer)
    # Given the producer's stream, CuPy would make the host wait for it.
    interfaced = SimpleNamespace(owner=array, __cuda_array_interface__=interface | {"stream": None})
    view = cupy.asarray(interfaced)
    if producer:
        with driver.device(view.device.id).current():
            driver.order_streams(producer, _current_stream(view))
    return Loan(view, producer)


class Writable:
    """Exports `out` through DLPack, unless its owner would not see what is written there."""

    def __init__(self, out: Array) -> None:
        self._out, self.__dlpack_device__ = out, out.__dlpack_device__

    def __dlpack__(self, **options: Any) -> object:
        capsule, kind = self._out.__dlpack__(**options), type(self._out).__name__
        flags = _flags_of(capsule)
        if flags & _DLPACK_READ_ONLY:
            raise ValueError(f"out is a read-only {kind}")
        if flags & _DLPACK_IS_COPIED:
            raise ValueError(f"out is a {kind} that exports only a copy of its memory")
        return capsule


class _VersionedTensor(ctypes.Structure):
    """The start of `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


def _interface_of(array: Array, optional: bool) -> dict[str, Any] | None:
    try:
        return getattr(array, "__cuda_array_interface__", None)
    except Exception:  # Libraries raise what they like for a type that it lacks, such as bfloat16.
        if not optional:
            raise
        return None


def _flags_of(capsule: object) -> int:
    """A capsule from before DLPack 1.0 has another name, and no flags."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    try:
        address = get_pointer(capsule, b"dltensor_versioned")
    except ValueError:
        return 0
    return int(_VersionedTensor.from_address(address).flags)


def _current_stream(view: Array) -> int:
    import cupy

    return int(cupy.cuda.get_current_stream(view.device.id).ptr)
