"""NVRTC in another process. Within one, it parses only one source at a time."""

import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from convkern.jit import nvrtc


class Worker:
    """Its process starts with the first source. Where none can run, this one does the work."""

    def __init__(self) -> None:
        self._process: Popen[bytes] | None = None

    def compile_program(self, source: str, options: Sequence[str]) -> tuple[bytes | None, str]:
        try:
            process = self._process = self._process or _start()
            assert process.stdin and process.stdout
            pickle.dump((source, options), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)  # type: ignore[no-any-return]
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            return nvrtc.compile_program(source, options)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()  # A fork of this process may hold its pipe open.


def _start() -> Popen[bytes]:
    """It has a process group of its own, which an interrupt at the terminal does not reach."""
    if not sys.executable or getattr(sys, "frozen", False):
        raise OSError("this program is no Python interpreter")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = sys.executable, "-P", nvrtc.__file__
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment, process_group=0)
