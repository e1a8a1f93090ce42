"""The checks of `map_chunks`' arguments. Each error names the argument and its value."""

import os
import sys
from collections.abc import Iterable
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np

from convkern.ops.arguments import integer
from convkern.runtime import driver
from convkern.runtime.libraries import library_of
from convkern.runtime.libraries.of_numpy import NumPy
from convkern.streaming.devices import Cpu, Device
from convkern.streaming.pieces import Cut, HostArray

Named = dict[str, HostArray]

OVERLAP_EFFORT = 10**5
"""For NumPy's exact test of overlap, which can take exponential time."""


def host_arrays(name: str, value: object) -> Named:
    """An array or each of a tuple, as a plain view, by the name that errors call it."""
    given = {name: value}
    if isinstance(value, tuple) and value:
        given = {f"{name}[{index}]": each for index, each in enumerate(value)}
    arrays = {}
    for label, array in given.items():
        if not isinstance(library_of(type(array)), NumPy):
            kind = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
            raise TypeError(f"{label} must be a NumPy array or a memory map, got {kind}")
        arrays[label] = np.asarray(array)
        if arrays[label].dtype.hasobject:
            raise TypeError(f"{label} has dtype {arrays[label].dtype}, which no device can hold")
    return arrays


def parse_cut(inputs: Named, axis: object) -> Cut:
    if isinstance(axis, bool) or not isinstance(axis, Integral):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    index = int(axis)
    lengths = {name: _length(name, array, index) for name, array in inputs.items()}
    length, *others = set(lengths.values())
    if others:
        raise ValueError(f"the arrays of x must have one length along axis {index}, not {lengths}")
    return Cut(index, length, sum(array.nbytes for array in inputs.values()) // max(length, 1))


def parse_limit(limit: object, cut: Cut) -> int | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, Integral):
        raise TypeError(f"memory_limit must be a whole number of bytes, not {limit!r}")
    if (size := int(limit)) < 1:
        raise ValueError(f"memory_limit must be positive, not {limit}")
    if size < cut.slice_bytes:
        raise ValueError(
            f"memory_limit={limit} is too small for one slice of x along axis {cut.axis}, "
            f"which takes {cut.slice_bytes} bytes"
        )
    return size


def check_out(out: object, inputs: Named, cut: Cut | None) -> None:
    """With no `cut`, it is written only after all of the input has been read."""
    for name, array in host_arrays("out", out).items():
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only")
        if cut is None:
            continue
        if _length(name, array, cut.axis) != cut.length:
            raise ValueError(
                f"{name} must have the length of x along axis {cut.axis}, {cut.length}, "
                f"but has shape {array.shape}"
            )
        for label, source in inputs.items():
            if _clobbers(_beside(array, source), source, cut):
                raise ValueError(f"{name} overlaps other slices of {label} than its own")


def parse_devices(devices: object) -> list[Device]:
    """One for each entry. Those that name the same device are the same object."""
    if devices is None:
        return [_gpu(None) if driver.gpu_count() else Cpu()]
    entries = (
        devices if isinstance(devices, Iterable) and not isinstance(devices, str) else [devices]
    )
    if not (ordinals := [*map(_ordinal, entries)]):
        raise ValueError(f"devices must name at least one device, not {devices!r}")
    made = {each: Cpu() if each is None else _gpu(each) for each in set(ordinals)}
    return [made[each] for each in ordinals]


def _ordinal(device: object) -> int | None:
    """A GPU's number, or None for the CPU."""
    if isinstance(device, str) and device == "cpu":
        return None
    if (cupy := sys.modules.get("cupy")) and isinstance(device, cupy.cuda.Device):
        device = device.id
    count = driver.gpu_count()
    is_number = isinstance(device, Integral) and not isinstance(device, bool)
    if is_number and device in range(count):
        return integer("devices", device, minimum=0)
    error = ValueError if is_number or isinstance(device, str) else TypeError
    raise error(f"unknown device {device!r} in devices; this machine has {[*range(count), 'cpu']}")


def _gpu(ordinal: int | None) -> Device:
    try:
        from convkern.streaming.gpu import Gpu
    except ImportError as error:
        raise ImportError(
            "map_chunks needs CuPy to use a GPU: install convkern[cuda12] or convkern[cuda13], "
            'or pass devices="cpu"'
        ) from error
    return Gpu(ordinal)


def _length(name: str, array: HostArray, axis: int) -> int:
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"axis={axis} is out of range for {name}, of shape {array.shape}")
    return int(array.shape[axis])


def _beside(out: HostArray, x: HostArray) -> HostArray:
    """Where `out` would lie in x's map, if both map one file. Never to be read."""
    a, b = _whole(out), _whole(x)
    files = [getattr(each, "filename", None) or "" for each in (a, b)]
    if not (all(map(os.path.exists, files)) and os.path.samefile(*files)):
        return out
    address = out.ctypes.data - (a.ctypes.data - a.offset) + (b.ctypes.data - b.offset)
    interface = out.__array_interface__ | {"data": (address, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _whole(view: Any) -> Any:
    return _whole(view.base) if isinstance(view.base, np.ndarray) else view


def _clobbers(out: HostArray, x: HostArray, cut: Cut) -> bool:
    """Whether writing a slice of `out` could change another slice of `x`."""
    if (out.ctypes.data, out.shape, out.strides) == (x.ctypes.data, x.shape, x.strides):
        return False
    if out.strides[cut.axis] != x.strides[cut.axis]:
        return cut.length > 1 and _overlap(out, x)
    # With one stride, only the distance between two slices matters.
    first, others = range(1), range(1, cut.length)
    pairs = ((out, x), (x, out))
    return any(_overlap(cut.take(a, first), cut.take(b, others)) for a, b in pairs)


def _overlap(a: HostArray, b: HostArray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
