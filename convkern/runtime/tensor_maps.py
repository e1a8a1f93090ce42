"""Tensor maps as the driver encodes them for TMA."""

import ctypes
from collections.abc import Callable
from functools import lru_cache

from convkern.ir.plan import TENSOR_MAP_BYTES, TensorMap
from convkern.runtime import driver

_SMALL_BYTES = 128 << 10
_LAST_DRIVER_WITH_THE_FAULT = 13010


def encoder(tensor_map: TensorMap) -> Callable[[int], bytes]:
    """A function from an array's address to its `CUtensorMap`. It remembers recent addresses."""
    name, settings, element = _arguments(tensor_map)
    encode, rank = driver.bare(name), len(tensor_map.shape)
    # These drivers may set a bit that must be clear for a small tensor, as CUTLASS has it.
    faulty = driver.call("cuDriverGetVersion") <= _LAST_DRIVER_WITH_THE_FAULT
    mend = faulty and tensor_map.span < _SMALL_BYTES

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

    element = constant("DataType", "UINT16" if m.dtype.is_half else "TFLOAT32")
    tensor = array(ctypes.c_uint64, m.shape), array(ctypes.c_uint64, m.strides)
    modes = (
        constant("Interleave", "NONE"),
        constant("Swizzle", f"{m.box[0] * m.dtype.itemsize}B"),
        constant("L2promotion", "128B"),
        constant("FloatOOBfill", "NONE"),
    )
    if m.im2col is None:
        box = array(ctypes.c_int32, m.box), array(ctypes.c_int32, (1,) * len(m.shape))
        return "cuTensorMapEncodeTiled", (*tensor, *box, *modes), element
    corners = array(ctypes.c_int32, m.im2col.lower), array(ctypes.c_int32, m.im2col.upper)
    steps = array(ctypes.c_int32, (1, *m.im2col.strides, 1))
    return "cuTensorMapEncodeIm2col", (*tensor, *corners, *map(int, m.box), steps, *modes), element
