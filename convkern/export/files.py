"""Writing an export. If one of its files is refused, none is written."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from convkern.export.routine import Routine
from convkern.export.sources import SUFFIXES, sources
from convkern.export.spelling import check_name


def check(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Refuses what `write` could not do, so that nothing is compiled in vain."""
    if not isinstance(overwrite, bool):
        raise TypeError(f"overwrite must be True or False, got {overwrite!r}")
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"the folder {nearest} cannot be written")
    for name in names:
        check_name(name)
        for path in (folder / (name + suffix) for suffix in SUFFIXES):
            if path.is_dir():
                raise IsADirectoryError(f"{path} is a folder")
            if os.path.lexists(path) and not overwrite:
                raise FileExistsError(
                    f"{path} exists: replace it with overwrite=True, or --overwrite"
                )


def write(folder: Path, routines: Mapping[str, Routine], overwrite: bool) -> tuple[Path, ...]:
    """Writes the files of each name, which `check` has passed, and returns their paths."""
    texts = {file: text for each in routines.items() for file, text in sources(*each).items()}
    paths = tuple(folder / file for file in texts)
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".convkern-", dir=folder) as drafts,
        ExitStack() as undo,
    ):
        for file, text in texts.items():
            Path(drafts, file).write_text(text, encoding="utf-8")
        for path in paths:
            if overwrite and os.path.lexists(path) and not path.is_dir():
                undo.callback(path.replace(Path(drafts, f"{path.name}.old")).replace, path)
            path.touch(exist_ok=False)  # One may have appeared while the kernels compiled.
            undo.callback(path.unlink)
            Path(drafts, path.name).replace(path)
        undo.pop_all()
    return paths
