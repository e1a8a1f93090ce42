"""C source to a loaded library, through the system's compiler if it has one."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from convkern.jit.cache import DISK_LIMIT_BYTES, KERNELS
from convkern.jit.storage import cache_directory, digest
from convkern.jit.trust import weak_link

FLAGS = ("-std=gnu11", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-pthread")
"""No fast math: it would lose NaN, and flush denormals to zero for the whole process."""
_FOR_THIS_CPU = "-march=native"


def library(source: str) -> ctypes.CDLL | None:
    """The loaded library. It is None with no compiler, and with a warning if compiling fails."""
    try:
        command = shlex.split(os.environ.get("CC", "")) or ["cc"]
        if not shutil.which(command[0]):
            return None
        with _private_folder() as folder:
            return _load(source, [*command, *FLAGS], folder)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or error
        message = f"convkern computes with NumPy, as its C did not compile or load: {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None


@contextmanager
def _private_folder() -> Iterator[Path]:
    """A library is loaded by its name, so no other user may be able to swap its folder."""
    for parent in (tempfile.gettempdir(), cache_directory()):
        with tempfile.TemporaryDirectory(
            prefix="convkern-", dir=parent, ignore_cleanup_errors=True
        ) as name:
            if not (weak := weak_link(Path(name))):
                yield Path(name)
                return
    raise PermissionError(f"other users can change TMPDIR and {weak}")


def _load(source: str, command: list[str], folder: Path) -> ctypes.CDLL:
    """The key holds the predefined macros, which tell both the compiler and the CPU's features."""
    try:
        macros = _run([*command, _FOR_THIS_CPU, "-E", "-dM"], "", folder)
        command = [*command, _FOR_THIS_CPU]
    except subprocess.CalledProcessError:
        macros = _run([*command, "-E", "-dM"], "", folder)
    key = digest(source, *command, *sorted(macros.splitlines()))
    path = folder / "kernel.so"
    if (image := KERNELS.read(key)) is not None:
        path.write_bytes(image)
    else:
        _run([*command, "-shared", "-o", str(path)], source, folder, "-lm")
        KERNELS.write(key, path.read_bytes())
        KERNELS.trim(DISK_LIMIT_BYTES)
    return ctypes.CDLL(str(path))


def _run(command: list[str], source: str, folder: Path, *libraries: str) -> str:
    return subprocess.run(
        [*command, "-x", "c", "-", *libraries],
        input=source,
        env=os.environ | {"TMPDIR": str(folder)},  # For the compiler's object files.
        capture_output=True,
        text=True,
        errors="replace",
        check=True,
    ).stdout
