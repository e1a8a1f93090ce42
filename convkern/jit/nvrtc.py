"""The calls of NVRTC. Run as a script, it compiles for another process (see `workers.py`).

It imports nothing of the package, so that such a process starts at once.
"""

import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any


def bindings() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc


def compile_program(
    source: str, options: Sequence[str], name: bytes = b"kernel.cu"
) -> tuple[bytes | None, str]:
    """The machine code, or None if the source was refused, and the log.

    Headers are looked for beside the file that `name` is the path of.
    """
    nvrtc = bindings()
    (program,) = checked(nvrtc.nvrtcCreateProgram(source.encode(), name, 0, [], []))
    try:
        encoded = [option.encode() for option in options]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        raw_log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        log = raw_log.replace(b"\0", b"").decode(errors="replace")
        if status:
            return None, log or status.name
        return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def checked(result: tuple[Any, ...]) -> list[Any]:
    """What a call returned after its status."""
    status, *values = result
    if status:
        raise RuntimeError(f"NVRTC failed with {status.name}")
    return values


def _output(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    (size,) = checked(get_size(program))
    buffer = bytearray(size)
    checked(get_bytes(program, buffer))
    return bytes(buffer)


if __name__ == "__main__":
    with suppress(EOFError), open(0, "wb", closefd=False) as replies:
        while True:
            pickle.dump(compile_program(*pickle.load(sys.stdin.buffer)), replies)
            replies.flush()
