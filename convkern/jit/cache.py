"""Compiled kernels, kept in memory and on disk so that a source is compiled once."""

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from convkern.jit import compiler
from convkern.jit.compiler import Cubin
from convkern.jit.parsed import TEMPLATES
from convkern.jit.storage import Store, cache_directory, digest

MEMORY_LIMIT_KERNELS = 512
DISK_LIMIT_BYTES, CHOICES_LIMIT_BYTES = 2**30, 2**21

KERNELS = Store("kernels", ".kernel")
"""A payload is the compiler's log, a zero byte, and the image; or a library for the CPU."""
CHOICES = Store("choices", ".choice")
"""A payload is a pickled algorithm."""


@dataclass(frozen=True)
class CacheInfo:
    """The state of the kernel cache."""

    compiled: int
    """How many kernels this process has compiled."""
    directory: Path
    """The cache folder, which the environment variable `CONVKERN_CACHE_DIR` moves."""
    bytes: int
    """The size of the kernels stored there."""


class _Memory:
    """What the threads of this process share: recent cubins, and who is compiling which."""

    def __init__(self) -> None:
        self.compiled = 0
        self._lock = threading.Lock()
        self._recent: OrderedDict[str, Cubin] = OrderedDict()
        self._claims: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def get(self, key: str) -> Cubin | None:
        with self._lock:
            if key in self._recent:
                self._recent.move_to_end(key)
            return self._recent.get(key)

    def put(self, key: str, cubin: Cubin, *, compiled: bool) -> None:
        with self._lock:
            self.compiled += compiled
            self._recent[key] = cubin
            while len(self._recent) > MEMORY_LIMIT_KERNELS:
                self._recent.popitem(last=False)

    def claim(self, key: str) -> threading.Lock:
        """The lock to hold while compiling this key. It lives as long as a thread wants it."""
        with self._lock:
            return self._claims.setdefault(key, threading.Lock())

    def clear(self) -> None:
        with self._lock:
            self._recent.clear()


_memory = _Memory()


def cubins(sources: Sequence[str], architecture: str) -> list[Cubin]:
    """Each source's machine code: from memory, from disk, or compiled now, in parallel."""
    wanted = dict.fromkeys(sources)
    found = {source: cubin for source in wanted if (cubin := _cached(_key(source, architecture)))}
    if missing := [source for source in wanted if source not in found]:
        with ThreadPoolExecutor(usable_cpus(), thread_name_prefix="convkern-compile") as pool:
            compiled = pool.map(lambda source: compile_once(source, architecture), missing)
            found.update(zip(missing, compiled, strict=True))
        trim()
    return [found[source] for source in sources]


def holds(source: str, architecture: str) -> bool:
    """Whether the source needs no compiling."""
    return _cached(_key(source, architecture)) is not None


def trim() -> None:
    KERNELS.trim(DISK_LIMIT_BYTES)
    CHOICES.trim(CHOICES_LIMIT_BYTES)


def cache_info() -> CacheInfo:
    """How many kernels this process compiled, where kernels are stored, and their size there."""
    size = sum(entry.size for entry in KERNELS.entries())
    return CacheInfo(_memory.compiled, cache_directory(), size)


def clear_kernels() -> int:
    """Forget every compiled kernel, and return how many were removed from the disk."""
    _memory.clear()
    TEMPLATES.clear()
    CHOICES.clear()
    return KERNELS.clear()


def _key(source: str, architecture: str) -> str:
    return digest(source, *compiler.FLAGS, architecture, compiler.compiler_version())


def _cached(key: str) -> Cubin | None:
    if cubin := _memory.get(key):
        return cubin
    if (payload := KERNELS.read(key)) is None:
        return None
    log, _, image = payload.partition(b"\0")
    cubin = Cubin(image, log.decode())
    _memory.put(key, cubin, compiled=False)
    return cubin


def compile_once(source: str, architecture: str, *backend: compiler.Backend) -> Cubin:
    """Only the threads that want the same kernel wait for each other."""
    with _memory.claim(key := _key(source, architecture)):
        if cubin := _cached(key):  # Another thread or process has finished it in the meantime.
            return cubin
        cubin = compiler.compile_cubin(source, architecture, *backend)
        _memory.put(key, cubin, compiled=True)
        KERNELS.write(key, cubin.log.encode() + b"\0" + cubin.image)
        return cubin


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
