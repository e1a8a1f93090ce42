"""Where a command's reports go. All are checked before the work starts."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

STDOUT = Path("-")


def check(paths: Mapping[str, Path], source: Path | None) -> None:
    """Refuses a flag's path that cannot be written, is another flag's, or is the layer file."""
    claimed = {"the layer file": source} if source else {}
    for flag, path in paths.items():
        for owner, other in claimed.items():
            if _same(path, other):
                raise ValueError(f"{flag} and {owner} are both {path}: give each its own file")
        claimed[flag] = path
        if path == STDOUT:
            continue
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise OSError(f"{flag} {path} is a folder, or lies in one that does not exist")
        if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
            raise OSError(f"{flag} {path} cannot be written")


def write(path: Path, text: str) -> None:
    """Writes a report. An older file stays whole if this fails."""
    if path == STDOUT:
        sys.stdout.write(text)
    elif path.exists() and not path.is_file():
        path.write_text(text, encoding="utf-8")
    else:
        path = path.resolve()
        draft = path.with_name(f".convkern-{os.getpid()}.draft")
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
