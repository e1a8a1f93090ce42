"""Files in the cache folder: whole or absent, and never a reason for a call to fail."""

import hashlib
import os
import re
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from stat import S_IWUSR
from typing import NamedTuple

from convkern.jit.trust import is_trusted, weak_link

ABANDONED_SECONDS = 600
"""The age at which a half-written file is taken to have lost its writer."""

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_directory() -> Path:
    """The folder that `CONVKERN_CACHE_DIR` names now, or else the user's cache folder."""
    if chosen := os.environ.get("CONVKERN_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("convkern", appauthor=False)


def digest(*parts: str) -> str:
    """A key for a `Store` that depends on every part, and on where each ends."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(f"{len(part)}:{part}".encode())
    return hashed.hexdigest()


class Entry(NamedTuple):
    """A file of a store. Entries sort from the least recently used."""

    last_used: float
    path: Path
    size: int


@dataclass(frozen=True)
class Store:
    """A subfolder of the cache that maps digests to bytes, for any number of processes at once.

    A file is a checksum and then the payload. It is written under a temporary name and renamed,
    so nobody needs a lock. The checksum covers the key too, which catches a misplaced file.
    """

    subfolder: str
    suffix: str
    holds_code: bool = True
    """Code is neither read from nor written to a place where another user could change it."""

    @property
    def folder(self) -> Path:
        return cache_directory() / self.subfolder

    @property
    def is_read_only(self) -> bool:
        """Whether the folder is there and is not meant to be written, not even by root."""
        try:
            return not (
                os.access(self.folder, os.W_OK) & bool(self.folder.stat().st_mode & S_IWUSR)
            )
        except OSError:
            return False

    def read(self, key: str) -> bytes | None:
        """The payload stored under the key, or None if it is absent, damaged or not trusted."""
        path = self._path(key)
        try:
            if not (is_trusted(path) if self.holds_code else path.is_file()):
                return None
            content = path.read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(key, payload):
            return None
        with suppress(OSError):
            os.utime(path)  # Access times are often switched off, so this one records the use.
        return payload

    def write(self, key: str, payload: bytes) -> bool:
        """Store the payload if the disk allows it, and say whether it did."""
        path = self._path(key)
        temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}.tmp")
        try:
            _make_folder(path.parent, 0o755 if self.holds_code else 0o777)
            if self.holds_code and (weak := weak_link(path.parent)):
                _warn_once(weak)
                return False
            temporary.touch(0o644, exist_ok=False)
            temporary.write_bytes(_checksum(key, payload) + payload)
            temporary.replace(path)
        except OSError:
            _remove(temporary)
            return False
        return True

    def entries(self) -> list[Entry]:
        """The finished files."""
        return self._files(ending="")

    def trim(self, limit_bytes: int) -> None:
        """Sweep up after killed writers, and drop the least recently used until the rest fit."""
        for entry in self._unfinished():
            if time.time() - entry.last_used > ABANDONED_SECONDS:
                _remove(entry.path)
        entries = self.entries()
        excess = sum(entry.size for entry in entries) - limit_bytes
        for entry in sorted(entries):
            if excess <= 0:
                break
            _remove(entry.path)
            excess -= entry.size

    def clear(self) -> int:
        """Remove every file of the store, and count the finished ones that went."""
        for entry in self._unfinished():
            _remove(entry.path)
        return sum(_remove(entry.path) for entry in self.entries())

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{self.suffix}"

    def _unfinished(self) -> list[Entry]:
        return self._files(ending=r"\.[0-9a-f]{16}\.tmp")

    def _files(self, ending: str) -> list[Entry]:
        """The files named as the store names its own. Any other is the user's."""
        pattern = re.compile("[0-9a-f]{64}" + re.escape(self.suffix) + ending)
        found = []
        with suppress(OSError), os.scandir(self.folder) as listing:
            for file in listing:
                with suppress(OSError):  # Another process may have removed it since.
                    if pattern.fullmatch(file.name) and file.is_file():
                        status = file.stat()
                        found.append(Entry(status.st_mtime, Path(file.path), status.st_size))
        return found


@cache
def _warn_once(weak: Path) -> None:
    cure = "Make it yours and run `chmod go-w` on it, or set CONVKERN_CACHE_DIR to another place"
    message = f"convkern compiles again in every process, as another user can change {weak}. {cure}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _make_folder(folder: Path, mode: int) -> None:
    """Whatever the umask, only their owner may write to the folders that it makes above."""
    if not folder.parent.exists():
        _make_folder(folder.parent, 0o755)
    folder.mkdir(mode, exist_ok=True)


def _remove(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True
