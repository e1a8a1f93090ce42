"""Which file lies behind an array. A name cannot tell: files are renamed, linked and replaced."""

import mmap
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convkern.streaming.pieces import HostArray

MAPS = Path("/proc/self/maps")


class FileMap(NamedTuple):
    file: Hashable
    origin: int
    """The address that the file's first byte would have."""
    shared: bool
    """Whether writes reach the file."""


def mapping_of(array: HostArray) -> FileMap | None:
    whole = _whole(array)
    if whole.flags.owndata:
        return None
    try:
        return _listed(array.ctypes.data, MAPS.read_bytes())
    except OSError:
        return _presumed(whole)


def _whole(view: Any) -> Any:
    return _whole(view.base) if isinstance(view.base, np.ndarray) else view


def _listed(address: int, maps: bytes) -> FileMap | None:
    """Linux gives the device and the inode of every map, whoever has made it."""
    for line in maps.splitlines():
        span, access, offset, device, inode = line.split()[:5]
        start, stop = (int(each, 16) for each in span.split(b"-"))
        if start <= address < stop and int(inode):
            return FileMap((device, inode), start - int(offset, 16), access.endswith(b"s"))
    return None


def _presumed(whole: Any) -> FileMap | None:
    """Elsewhere a map tells only its file's size, so files of one size must pass for one."""
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)):
        return None
    return FileMap(whole.base.size(), whole.ctypes.data - whole.offset, whole.mode != "c")
