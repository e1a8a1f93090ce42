"""Whether writing to one host array changes another, in memory or through a file that both map."""

from types import SimpleNamespace

import numpy as np

from convkern.streaming.mapped import mapping_of
from convkern.streaming.pieces import Cut, HostArray

EFFORT = 10**5
"""The limit on NumPy's exact test of overlap, which can take exponential time."""


def overlaps(out: HostArray, other: HostArray) -> bool:
    return _share_memory(_beside(out, other), other)


def overlaps_itself(out: HostArray) -> bool:
    """Only the distance between two elements matters, so each axis need try only its first."""
    if out.flags.forc:
        return False
    return _share_memory(out[:1], out[1:]) or overlaps_itself(out[0, ...])


def overlaps_other_slices(out: HostArray, x: HostArray, cut: Cut) -> bool:
    """Whether a slice of `out`, which must not overlap itself, overlaps another slice of `x`."""
    out = _beside(out, x)
    if _layout(out) == _layout(x):
        return False
    if out.strides[cut.axis] != x.strides[cut.axis]:
        return cut.length > 1 and _share_memory(out, x)
    # With one stride, only the distance between two slices matters.
    first, others = range(1), range(1, cut.length)
    pairs = ((out, x), (x, out))
    return any(_share_memory(cut.take(a, first), cut.take(b, others)) for a, b in pairs)


def _beside(out: HostArray, other: HostArray) -> HostArray:
    """Where `out` would lie in the other's map, if it writes to that file. Never to be read."""
    ours, theirs = mapping_of(out), mapping_of(other)
    if not (ours and theirs and ours.shared and ours.file == theirs.file):
        return out
    address = out.ctypes.data - ours.origin + theirs.origin
    interface = out.__array_interface__ | {"data": (address, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _layout(array: HostArray) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.itemsize


def _share_memory(a: HostArray, b: HostArray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
