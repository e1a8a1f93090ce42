"""NVRTC in another process. Within one, it parses only one source at a time."""

import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from socket import socketpair
from subprocess import DEVNULL, Popen
from typing import Any, BinaryIO

from convkern.jit import nvrtc


class Worker:
    """Its process starts with the first source. Where none can run, this one does the work."""

    def __init__(self) -> None:
        self._channel: BinaryIO | None = None
        self._ending = ExitStack()

    def compile_program(self, source: str, options: Sequence[str]) -> tuple[bytes | None, str]:
        try:
            channel = self._channel = self._channel or self._start()
            pickle.dump((source, options), channel)
            channel.flush()
            return pickle.load(channel)  # type: ignore[no-any-return]
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            self.close()
            return nvrtc.compile_program(source, options)

    def close(self) -> None:
        self._channel = None
        with suppress(OSError):
            self._ending.close()

    def _start(self) -> BinaryIO:
        """Its standard input is a socket, which carries the replies too, whatever else prints.

        It has a process group of its own, which an interrupt at the terminal does not reach.
        """
        if not sys.executable or getattr(sys, "frozen", False):
            raise OSError("this program is no Python interpreter")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        command, (ours, its) = (sys.executable, "-P", nvrtc.__file__), socketpair()
        with ours, its:
            streams: dict[str, Any] = dict(stdin=its, stdout=DEVNULL, stderr=DEVNULL)
            process = Popen(command, **streams, env=environment, process_group=0)
            self._ending.enter_context(process)
            self._ending.callback(process.kill)  # A fork of this process may hold the socket open.
            return self._ending.enter_context(ours.makefile("rwb"))  # type: ignore[return-value]
