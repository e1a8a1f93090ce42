"""The CUDA driver: devices, their contexts, and kernels loaded into them."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from convkern.arch.features import FEATURES
from convkern.arch.target import Target

USUAL_CLOCK_HZ, USUAL_BYTES_A_CYCLE = 1.5e9, 8
"""An SM's clock and bandwidth, for a GPU that reports a clock of 0, as Jetson Thor does."""
_RELAXED_CAPTURE_MODE = 2
_FIRST_DRIVER_WITH_CONTEXT_EVENTS = 12050


class DriverError(RuntimeError):
    """A call to the CUDA driver failed."""


class NoContextError(DriverError):
    """The call did nothing, as the context that it belongs to is not current in this thread."""


@cache
def bindings() -> Any:
    """The module `cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise ImportError(
            "device arrays need the CUDA bindings: install convkern[cuda12] or convkern[cuda13]"
        ) from error
    (status,) = driver.cuInit(0)
    if status:
        raise DriverError(f"cuInit failed with {status.name}")
    return driver


def call(name: str, *arguments: object) -> Any:
    """The result of a driver function, or its results if there are several."""
    status, *results = getattr(bindings(), name)(*arguments)
    check(name, status)
    return results[0] if len(results) == 1 else results


def check(name: str, status: int) -> None:
    if status:
        cause = bindings().CUresult(status).name
        raise _FAILURES.get(cause, DriverError)(f"{name} failed with {cause}")


_FAILURES: dict[str, type[Exception]] = {
    "CUDA_ERROR_OUT_OF_MEMORY": MemoryError,
    "CUDA_ERROR_INVALID_CONTEXT": NoContextError,
    "CUDA_ERROR_INVALID_HANDLE": NoContextError,
}


@cache
def bare(name: str) -> Callable[..., int]:
    """A driver function that takes ctypes values unchecked, the quickest way to call it."""
    address, _ = call("cuGetProcAddress", name.encode(), 12000, 0)
    return _Unchecked(int(address))


class _Unchecked(ctypes._CFuncPtr):  # type: ignore[name-defined,misc]
    _flags_ = ctypes.CFUNCTYPE(None)._flags_
    _restype_ = ctypes.c_int


def version() -> str:
    """The newest CUDA that the driver runs, such as "CUDA 13.0"."""
    major, minor = divmod(call("cuDriverGetVersion") // 10, 100)
    return f"CUDA {major}.{minor}"


def gpu_count() -> int:
    """How many GPUs this process can use: none where the driver or its bindings are missing."""
    try:
        return int(call("cuDeviceGetCount"))
    except (ImportError, RuntimeError):
        return 0


def counts_fallbacks(cubin: bytes) -> bool:
    """Whether it has the counter of `templates/emulation/counter.cuh`."""
    return b"\0fallbacks\0" in cubin


class Device:
    """A GPU and its primary context, which CuPy and PyTorch use too."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._handle = call("cuDeviceGet", ordinal)
        self._context = call("cuDevicePrimaryCtxRetain", self._handle)
        self._functions: dict[bytes, int] = {}
        self._fallback_counters: list[int] = []
        self._loading = threading.Lock()
        self.target = self._describe()

    def attribute(self, name: str) -> int:
        which = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", which, self._handle))

    @property
    def context(self) -> int:
        return int(self._context)

    @property
    def memory_bytes(self) -> int:
        return int(call("cuDeviceTotalMem", self._handle))

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def function(self, cubin: bytes, name: str, shared_bytes: int) -> int:
        """The handle of a kernel. It stays loaded for good, as a CUDA graph may refer to it."""
        with self._loading, self.current():
            if cubin not in self._functions:
                module = call("cuModuleLoadData", cubin)
                function = call("cuModuleGetFunction", module, name.encode())
                attributes = bindings().CUfunction_attribute
                limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                call("cuFuncSetAttribute", function, limit, shared_bytes)
                self._functions[cubin] = int(function)
                if counts_fallbacks(cubin):
                    address, _ = call("cuModuleGetGlobal", module, b"fallbacks")
                    self._fallback_counters.append(int(address))
            return self._functions[cubin]

    def fallbacks(self) -> int:
        """How many runs "auto" has had to do again on the FMA pipe. It waits for the GPU."""
        count, total = ctypes.c_uint64(), 0
        with self.current():
            call("cuCtxSynchronize")
            for address in self._fallback_counters:
                call("cuMemcpyDtoH", ctypes.addressof(count), address, ctypes.sizeof(count))
                total += count.value
        return total

    def _describe(self) -> Target:
        name = call("cuDeviceGetName", 256, self._handle).partition(b"\0")[0].decode()
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        if 10 * major + minor < min(FEATURES):
            raise ValueError(f"{name} has compute capability {major}.{minor}; convkern needs 7.5")
        multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")
        clock_hz = 1e3 * self.attribute("CLOCK_RATE") or USUAL_CLOCK_HZ
        bus_bytes = self.attribute("GLOBAL_MEMORY_BUS_WIDTH") // 8
        bandwidth = 2e3 * self.attribute("MEMORY_CLOCK_RATE") * bus_bytes
        return Target(
            name,
            capability=10 * major + minor,
            multiprocessors=multiprocessors,
            clock_hz=clock_hz,
            bytes_per_second=bandwidth or USUAL_BYTES_A_CYCLE * multiprocessors * clock_hz,
            shared_bytes=self.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            block_shared_bytes=self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )


@cache
def device(ordinal: int) -> Device:
    return Device(ordinal)


def owner_of(address: int) -> tuple[int, int]:
    """The GPU that holds some memory, and its context if it has one. For none, the current GPU."""
    if not address:
        return int(call("cuCtxGetDevice")), 0
    names, ordinal, context = bindings().CUpointer_attribute, ctypes.c_int(), ctypes.c_void_p()
    for name, value in (("DEVICE_ORDINAL", ordinal), ("CONTEXT", context)):
        which = int(getattr(names, f"CU_POINTER_ATTRIBUTE_{name}"))
        status = bare("cuPointerGetAttribute")(ctypes.byref(value), which, ctypes.c_uint64(address))
        check("cuPointerGetAttribute", status)
    return ordinal.value, context.value or 0


def recorded_event(stream: int) -> Any:
    """A new event that follows all that is on the stream now. The caller destroys it."""
    flags = bindings().CUevent_flags
    event = call("cuEventCreate", flags.CU_EVENT_DISABLE_TIMING | flags.CU_EVENT_BLOCKING_SYNC)
    call("cuEventRecord", event, stream)
    return event


def order_streams(first: int, then: int) -> None:
    """Makes later work on the stream `then` wait for all that is on `first` now."""
    event = recorded_event(first)
    try:
        call("cuStreamWaitEvent", then, event, 0)
    finally:
        call("cuEventDestroy", event)


def has_context_events() -> bool:
    """Whether all streams of a context can be recorded in an event, and made to wait for one."""
    return bool(call("cuDriverGetVersion") >= _FIRST_DRIVER_WITH_CONTEXT_EVENTS)


def has_happened(event: object) -> bool:
    (status,) = bindings().cuEventQuery(event)
    if status.name == "CUDA_ERROR_NOT_READY":
        return False
    check("cuEventQuery", status)
    return True


def is_capturing(stream: int) -> bool:
    """Whether work on the stream would join the capture of a CUDA graph, or break it."""
    status, capture = bindings().cuStreamIsCapturing(stream)
    if status.name == "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT":
        return True
    check("cuStreamIsCapturing", status)
    return bool(int(capture))


@contextmanager
def sparing_other_captures() -> Iterator[None]:
    """By default, a thread that allocates or waits breaks a capture on any other stream."""
    name = "cuThreadExchangeStreamCaptureMode"
    exchange, mode = bare(name), ctypes.c_int(_RELAXED_CAPTURE_MODE)
    check(name, exchange(ctypes.byref(mode)))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))
