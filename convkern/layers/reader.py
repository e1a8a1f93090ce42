"""The reader of layer files. A whole file is checked before any layer is handed on."""

import re
import reprlib
from collections.abc import Collection
from dataclasses import MISSING, Field, fields
from os import PathLike
from pathlib import Path
from typing import Any

from convkern.layers.layer import ConvLayer, GemmLayer, Layer
from convkern.layers.table import Row, read_table
from convkern.ops.arguments import INTEGER_LIMIT

COLUMNS = {kind: {field.name: field for field in fields(kind)} for kind in (ConvLayer, GemmLayer)}

_WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,18})(?:[.,]00?)?")
"""Spreadsheets write 3 as "3.0" or "3,00". "3.000" may mean three thousand, so it is refused."""

_NOTES = re.compile(r"(note|comment|remark|description)s?")
"""The columns that are for people alone."""

_FLAGS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


def read_layers(path: str | PathLike[str]) -> list[Layer]:
    """The convolutions or the matrix products that a CSV file lists.

    Its columns are the fields of `ConvLayer` or of `GemmLayer`, in any order and letter case.
    Those with a default may be left out or empty. A layer with no name is named by its position.
    A column of notes is ignored.

    Raises:
        ValueError: With the line, and the column where there is one, of the first mistake.
    """
    try:
        header, rows = read_table(Path(path), COLUMNS[ConvLayer] | COLUMNS[GemmLayer])
        kind = _kind(header)
        if not rows:
            raise ValueError(f"no layers under the header on line {header.line}")
        return [_layer(kind, header, row, number) for number, row in enumerate(rows, 1)]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def missing_columns(kind: type[Layer], given: Collection[str]) -> list[str]:
    """The fields of a kind of layer that have no default, and are not among those given."""
    return [name for name, f in COLUMNS[kind].items() if f.default is MISSING and name not in given]


def _kind(header: Row) -> type[Layer]:
    """What the header describes. An unknown column is refused: it may be a misspelt "stride"."""
    kind = max(COLUMNS, key=lambda kind: len(COLUMNS[kind].keys() & header.cells))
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
    values: dict[str, Any] = {"name": f"layer{number}"}
    for name, (index, cell) in _named_cells(header, row).items():
        field = COLUMNS[kind].get(name)
        if field and (cell or field.default is MISSING):
            values[name] = cell_value(f"{_place(row, index)}: {name}", field, cell)
    try:
        return kind(**values)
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


def cell_value(label: str, field: Field[Any], cell: str) -> Any:
    """What a cell says of a layer's field. An error starts with the label."""
    try:
        return _value(field, cell)
    except ValueError as error:
        raise ValueError(f"{label} {error}, not {reprlib.repr(cell)}") from None


def _value(field: Field[Any], cell: str) -> str | int:
    if field.type is str:
        if cell.lower().rstrip(":") == "total":
            raise ValueError("must belong to a layer (remove a row of totals)")
        return cell
    digits = match[1] if (match := _WHOLE_NUMBER.fullmatch(cell)) else None
    if field.type is bool:
        if (flag := _FLAGS.get(digits or cell.lower())) is None:
            raise ValueError("must be 0 or 1")
        return flag
    if digits is None:
        raise ValueError("must be a whole number in plain digits")
    least = 0 if field.name == "pad" else 1
    if not least <= int(digits) < INTEGER_LIMIT:
        raise ValueError(f"must be from {least} to {INTEGER_LIMIT - 1}")
    return int(digits)


def _place(row: Row, index: int) -> str:
    return f"line {row.line}, column {index + 1}"
