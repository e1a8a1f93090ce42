"""The command line. Each command is a module with `add_parser` and `run`, named in `COMMANDS`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from convkern import __version__
from convkern.cli import cache, demo, export, info, profile, sass, tune

COMMANDS = dict(
    demo=demo, info=info, profile=profile, tune=tune, sass=sass, export=export, cache=cache
)

_EXPECTED_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError)
"""Bad input or a missing extra, which a traceback would not explain any better."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(COMMANDS[arguments.command].run(arguments))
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
