"""The command line. A new command is one module here and one line in `COMMANDS`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Protocol

from convkern import __version__
from convkern.cli import cache, demo, info, profile, sass, tune


class Command(Protocol):
    """What a command's module holds."""

    def add_parser(self, subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
        """Add the command's parser, under the name that it has in `COMMANDS`."""

    def run(self, arguments: argparse.Namespace) -> int:
        """Do the work and return the exit status."""


COMMANDS: dict[str, Command] = {
    "demo": demo,
    "info": info,
    "profile": profile,
    "tune": tune,
    "sass": sass,
    "cache": cache,
}

_EXPECTED_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError)
"""Bad input or a missing extra, which a traceback would not explain any better."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return COMMANDS[arguments.command].run(arguments)
    except BrokenPipeError:  # Its reader has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _EXPECTED_ERRORS as error:
        print("convkern: error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="convkern",
        description="JIT-compiled CUDA kernels for convolutions and matrix products.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", required=True)
    for command in COMMANDS.values():
        command.add_parser(subparsers)
    return parser
