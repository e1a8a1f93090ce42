"""The checks of `map_chunks`' arguments. Each error names the argument and its value."""

import sys
from collections.abc import Iterable
from itertools import combinations
from numbers import Integral
from typing import TypeGuard

import numpy as np

from convkern.runtime import driver
from convkern.runtime.libraries import library_of
from convkern.runtime.libraries.of_numpy import NumPy
from convkern.streaming.devices import Processor
from convkern.streaming.overlap import overlaps, overlaps_itself, overlaps_other_slices
from convkern.streaming.pieces import Cut, HostArray

Named = dict[str, HostArray]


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
    if not _is_integer(axis):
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
    if not _is_integer(limit):
        raise TypeError(f"memory_limit must be a whole number of bytes, not {limit!r}")
    if (size := int(limit)) < 1:
        raise ValueError(f"memory_limit must be positive, not {limit}")
    if size < cut.slice_bytes:
        raise ValueError(
            f"memory_limit={limit} is too small for one slice of x along axis {cut.axis}, "
            f"which takes {cut.slice_bytes} bytes"
        )
    return size


def parse_out(out: object) -> Named:
    outputs = {} if out is None else host_arrays("out", out)
    for name, array in outputs.items():
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only")
        if overlaps_itself(array):
            raise ValueError(
                f"{name} overlaps itself, with shape {array.shape} and strides {array.strides}"
            )
    for (name, array), (label, other) in combinations(outputs.items(), 2):
        if overlaps(array, other):
            raise ValueError(f"{name} overlaps {label}")
    return outputs


def check_joined(outputs: Named, inputs: Named, cut: Cut) -> None:
    """Unlike a sum, joined results are written while `x` is still being read."""
    for name, array in outputs.items():
        if _length(name, array, cut.axis) != cut.length:
            raise ValueError(
                f"{name} must have the length of x along axis {cut.axis}, {cut.length}, "
                f"but has shape {array.shape}"
            )
        for label, source in inputs.items():
            if overlaps_other_slices(array, source, cut):
                raise ValueError(f"{name} overlaps other slices of {label} than its own")


def parse_devices(devices: object) -> list[Processor]:
    """A device for each entry. Those that name the same device are the same object."""
    if devices is None:
        return [_gpu(None) if driver.gpu_count() else Processor()]
    entries = devices
    if isinstance(entries, str) or not isinstance(entries, Iterable):
        entries = [entries]
    if not (ordinals := [*map(_ordinal, entries)]):
        raise ValueError(f"devices must name at least one device, not {devices!r}")
    made = {each: Processor() if each is None else _gpu(each) for each in set(ordinals)}
    return [made[each] for each in ordinals]


def _ordinal(device: object) -> int | None:
    """A GPU's number, or None for the CPU."""
    if isinstance(device, str) and device == "cpu":
        return None
    if (cupy := sys.modules.get("cupy")) and isinstance(device, cupy.cuda.Device):
        device = device.id
    count = driver.gpu_count()
    if _is_integer(device) and device in range(count):
        return int(device)
    error = ValueError if _is_integer(device) or isinstance(device, str) else TypeError
    raise error(f"unknown device {device!r} in devices; this machine has {[*range(count), 'cpu']}")


def _gpu(ordinal: int | None) -> Processor:
    try:
        from convkern.streaming.gpu import GpuProcessor
    except ImportError as error:
        raise ImportError(
            "map_chunks needs CuPy to use a GPU: install convkern[cuda12] or convkern[cuda13], "
            'or pass devices="cpu"'
        ) from error
    return GpuProcessor(ordinal)


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _length(name: str, array: HostArray, axis: int) -> int:
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"axis={axis} is out of range for {name}, of shape {array.shape}")
    return int(array.shape[axis])
