"""The header and the rows of a CSV file, however it was saved."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

MOST_BYTES = 16 << 20
MOST_ROWS = 100_000
MOST_TITLE_LINES = 100
DELIMITERS = ",;\t|"


class Row(NamedTuple):
    line: int
    """Where the row starts in the file, counted from 1."""
    cells: list[str]


def read_table(
    path: Path, columns: Collection[str], synonyms: Mapping[str, str]
) -> tuple[Row, list[Row]]:
    """The header and the rows under it that are not empty.

    The header is the line that names the most of `columns`, which also tells the delimiter. Its
    cells come in lower case, and with a column's own name in place of any synonym.
    """
    text = _text(path)
    if not (found := _find_header(text, {*columns, *synonyms})):
        raise ValueError(f"no header: a line must name the columns, out of {', '.join(columns)}")
    line, delimiter = found
    lines = islice(io.StringIO(text, newline=None), line - 1, None)
    header, *rows = islice(_rows(lines, delimiter, line), MOST_ROWS + 2)
    if len(rows) > MOST_ROWS:
        raise ValueError(f"more than {MOST_ROWS:,} rows: split the file")
    for row in rows:
        further = (text for cell in row.cells if "\n" in cell for text in cell.split("\n")[1:])
        if any(text.count(delimiter) >= len(header.cells) - 1 for text in further):
            raise ValueError(f"line {row.line}: a quote is left open, and takes in the next row")
    return Row(line, [synonyms.get(name, name) for name in map(_column_name, header.cells)]), rows


def _text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ValueError(f"larger than {MOST_BYTES >> 20} MiB: split the file")
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, 16 or 32, and never a code page.
    except UnicodeDecodeError as error:
        line = len(re.split(r"\r\n?|\n", error.object[: error.start].decode(error.encoding)))
        raise ValueError(
            f"line {line}: the text is not in {error.encoding.upper()}: save it as CSV, in UTF-8"
        ) from None
    if "\0" in text:
        raise ValueError("not a text file: save it as CSV, in UTF-8")
    return text


def _find_header(text: str, known: Collection[str]) -> tuple[int, str] | None:
    """The header's line number and its delimiter.

    Where no line has two known names, it is the longest row of words, whose names are then refused.
    """
    most, best = (0, 0), None
    for number, line in enumerate(islice(io.StringIO(text, newline=None), MOST_TITLE_LINES + 1), 1):
        for delimiter in DELIMITERS:
            names = {_column_name(cell.strip().strip('"')) for cell in line.split(delimiter)} - {""}
            count = len(names.intersection(known))
            words = len(names) * (not any(name[0].isdigit() for name in names))
            if (score := (count * (count > 1), words * (words > 1))) > most:
                most, best = score, (number, delimiter)
    return best


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _rows(lines: Iterable[str], delimiter: str, first_line: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(line, stripped)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}") from None
