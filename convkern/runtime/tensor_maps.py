"""Tensor maps as the driver encodes them for TMA."""

import ctypes
from collections.abc import Callable
from functools import lru_cache

from convkern.ir.plan import TENSOR_MAP_BYTES, TensorMap
from convkern.runtime import driver

LAST_DRIVER_WITH_THE_FAULT = 13010
"""Drivers up to this may set a bit that must be clear for a small tensor, as CUTLASS has it."""
_SMALL_BYTES = 128 << 10


def is_small(m: TensorMap) -> bool:
    return m.span < _SMALL_BYTES


def element_type(m: TensorMap) -> str:
    """The end of the name of its `CUtensorMapDataType`."""
    return "UINT16" if m.dtype.is_half else "TFLOAT32"


def swizzle(m: TensorMap) -> str:
    """The end of the name of its `CUtensorMapSwizzle`."""
    return f"{m.box[0] * m.dtype.itemsize}B"


def encoder(tensor_map: TensorMap) -> Callable[[int], bytes]:
    """A function from an array's address to its `CUtensorMap`. It remembers recent addresses."""
    name, settings, element = _arguments(tensor_map)
    encode, rank = driver.bare(name), len(tensor_map.shape)
    faulty = driver.call("cuDriverGetVersion") <= LAST_DRIVER_WITH_THE_FAULT
    mend = faulty and is_small(tensor_map)

    @lru_cache(maxsize=64)
    def encoded(address: int) -> bytes:
        room = ctypes.create_string_buffer(2 * TENSOR_MAP_BYTES)
        first = -ctypes.addressof(room) % TENSOR_MAP_BYTES
        data = ctypes.c_void_p(address + tensor_map.start)
        driver.check(name, encode(ctypes.byref(room, first), element, rank, data, *settings))
        result = bytearray(room.raw[first : first + TENSOR_MAP_BYTES])
        if mend:
            result[10] &= ~0x20  # Bit 21 of the second 64-bit word.
        return bytes(result)

    return encoded


def _arguments(m: TensorMap) -> tuple[str, tuple[object, ...], int]:
    """The driver's function, its arguments after the address, and the element type."""

    def array(kind: type[ctypes.c_int32 | ctypes.c_uint64], values: tuple[int, ...]) -> object:
        return (kind * len(values))(*values)

    def constant(kind: str, name: str) -> int:
        members = getattr(driver.bindings(), f"CUtensorMap{kind}")
        return next(int(member) for member in members if member.name.endswith(f"_{name}"))

    element = constant("DataType", element_type(m))
    tensor = array(ctypes.c_uint64, m.shape), array(ctypes.c_uint64, m.strides)
    modes = (
        constant("Interleave", "NONE"),
        constant("Swizzle", swizzle(m)),
        constant("L2promotion", "128B"),
        constant("FloatOOBfill", "NONE"),
    )
    if m.im2col is None:
        box = array(ctypes.c_int32, m.box), array(ctypes.c_int32, (1,) * len(m.shape))
        return "cuTensorMapEncodeTiled", (*tensor, *box, *modes), element
    corners = array(ctypes.c_int32, m.im2col.lower), array(ctypes.c_int32, m.im2col.upper)
    steps = array(ctypes.c_int32, (1, *m.im2col.strides, 1))
    return "cuTensorMapEncodeIm2col", (*tensor, *corners, *map(int, m.box), steps, *modes), element
