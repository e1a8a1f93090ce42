"""A user's own `.cu` or `.cubin` file, as machine code."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from convkern.jit.compiler import CompileError, compile_cubin, compiler_version
from convkern.jit.nvrtc import compile_program
from convkern.jit.tools import find_tool

ERRORS_SHOWN = 3
_STANDARD = "-std=c++17"
_FLAGS = (_STANDARD, "-default-device")
_ELF, _FATBIN, _CUDA_MACHINE = b"\x7fELF", b"\x50\xed\x55\xba", (190).to_bytes(2, "little")


def read_cubin(path: Path) -> bytes:
    image = path.read_bytes()
    if image.startswith(_ELF) and image[18:20] == _CUDA_MACHINE:
        return image
    if image.startswith((_ELF, _FATBIN)):
        raise ValueError(
            f"{path} is no cubin, but a fatbin or code for the host: "
            "take its cubins out with cuobjdump -xelf all"
        )
    cause = "it has no ELF header" if image else "it is empty"
    raise ValueError(f"{path} is no cubin, as {cause}: make one with nvcc -cubin")


def compile_file(path: Path, architecture: str) -> tuple[bytes, str]:
    """The machine code, and the name of its compiler.

    That is NVRTC, as for a `cupy.RawKernel`. It refuses host code and the host's headers, so nvcc
    is given what it cannot compile.
    """
    source = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in source:
        raise ValueError(f"{path} is binary or UTF-16: save its source as UTF-8")
    flags = [*_FLAGS, *(f"--include-path={folder}" for folder in (path.parent, *_cuda_headers()))]
    backend = partial(compile_program, name=bytes(path))
    try:
        return compile_cubin(source, architecture, backend, flags=flags).image, compiler_version()
    except CompileError as error:
        (log,) = error.args
    refusal = f"{path} does not compile. NVRTC says: {_errors(log)}."
    if "\ufeff" in log:
        refusal += " It takes no byte-order mark in an included file: save that without one."
    if not (nvcc := find_tool("nvcc")):
        raise ValueError(f"{refusal} Host code and its headers need nvcc, which was not found.")
    image, log = _run_nvcc(nvcc, path, architecture)
    if image:
        return image, "nvcc"
    is_news = _errors(log).rpartition("error")[2] not in refusal
    raise ValueError(refusal + f" nvcc says: {_errors(log)}." * is_news)


def _run_nvcc(nvcc: str, path: Path, architecture: str) -> tuple[bytes | None, str]:
    """nvcc passes names on to a shell, so it gets a plainly named file that includes the user's."""
    with tempfile.TemporaryDirectory() as folder:
        source, out = (Path(folder, f"convkern-includer.{kind}") for kind in ("cu", "cubin"))
        source.write_text(f'#include "{path.name}"\n', encoding="utf-8")
        command = [nvcc, "-cubin", _STANDARD, f"-arch={architecture}", "-I.", "-o", out, source]
        result = subprocess.run(
            [*map(str, command)],
            cwd=path.parent,
            capture_output=True,
            errors="replace",
            check=False,
        )
        return None if result.returncode else out.read_bytes(), result.stderr


def _cuda_headers() -> Iterator[str]:
    """The folders of `cuda_fp16.h` and of libcu++, where they are installed."""
    with suppress(ImportError):
        from cuda.pathfinder import find_nvidia_header_directory

        yield from filter(None, map(find_nvidia_header_directory, ("cudart", "cccl")))


def _errors(log: str) -> str:
    """A log's first errors, each with its file and line."""
    lines = re.findall(r"^\S.*\b(?:error|fatal) *:.*", log, re.MULTILINE) or [log.strip()]
    return "; ".join(lines[:ERRORS_SHOWN]).rstrip(".")
