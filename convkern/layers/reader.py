"""The reader of layer files. A whole file is checked before any layer is handed on."""

import re
import reprlib
from os import PathLike
from pathlib import Path

from convkern.layers.cells import cell_value
from convkern.layers.columns import (
    ALL_COLUMNS,
    COLUMNS,
    SYNONYMS,
    Layer,
    layer_of,
    missing_columns,
)
from convkern.layers.table import Row, read_table

_NOTES = re.compile(r"(note|comment|remark|description)s?")
"""The columns that are for people alone."""


def read_layers(path: str | PathLike[str]) -> list[Layer]:
    """The convolutions or the matrix products that a CSV file lists.

    Its columns are those of `COLUMNS`, in any order and letter case. An optional one may be left
    out or empty. A layer with no name is named by its position. A column of notes is ignored.

    Raises:
        ValueError: With the line, and the column where there is one, of the first mistake.
    """
    try:
        header, rows = read_table(Path(path), ALL_COLUMNS, SYNONYMS)
        kind = _kind(header)
        if not rows:
            raise ValueError(f"no layers under the header on line {header.line}")
        return [_layer(kind, header, row, number) for number, row in enumerate(rows, 1)]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _kind(header: Row) -> type[Layer]:
    """What the header describes. An unknown column is refused: it may be a misspelt "stride"."""
    kind = max(COLUMNS, key=lambda kind: len({*COLUMNS[kind]}.intersection(header.cells)))
    columns = COLUMNS[kind]
    for index, name in enumerate(header.cells):
        if name and name not in columns and not _NOTES.fullmatch(name):
            problem = f"unknown column {reprlib.repr(name)}; use {', '.join(columns)} or notes"
            raise ValueError(f"{_place(header, index)}: {problem}")
        if name and header.cells.index(name) < index:
            raise ValueError(f"{_place(header, index)}: a second column {name!r}")
    if missing := missing_columns(kind, header.cells):
        raise ValueError(f"line {header.line}: the header lacks {', '.join(missing)}")
    return kind


def _layer(kind: type[Layer], header: Row, row: Row, number: int) -> Layer:
    """An empty cell for the batch may mean the batch above it, so it does not count as 1."""
    never_empty = "n", *missing_columns(kind, ())
    values = {
        name: cell_value(f"{_place(row, index)}: {name}", name, cell)
        for name, (index, cell) in _named_cells(header, row).items()
        if name in COLUMNS[kind] and (cell or name in never_empty)
    }
    try:
        return layer_of(kind, {"name": f"layer{number}", **values})
    except ValueError as error:
        raise ValueError(f"line {row.line}: {error}") from None


def _named_cells(header: Row, row: Row) -> dict[str, tuple[int, str]]:
    """Each column's position and cell. A cell too few or too many may have shifted the others."""
    positions = {name: index for index, name in enumerate(header.cells) if name}
    for name, index in positions.items():
        if index >= len(row.cells):
            raise ValueError(f"{_place(row, index)}: the row ends before its cell for {name}")
    first = min(positions.values())  # What stands to the left of it numbers the rows.
    for index, cell in enumerate(row.cells[first:], first):
        if cell and index not in positions.values():
            raise ValueError(f"{_place(row, index)}: {reprlib.repr(cell)} is under no column name")
    return {name: (index, row.cells[index]) for name, index in positions.items()}


def _place(row: Row, index: int) -> str:
    return f"line {row.line}, column {index + 1}"
