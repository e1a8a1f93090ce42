"""From the text of a cell, or of a flag, to its value."""

import re
import reprlib
from decimal import Decimal

from convkern.ops.arguments import INTEGER_LIMIT

TEXT_COLUMNS = ("suite", "name")
FLAG_COLUMNS = ("transposed", "trans_a", "trans_b")

_PLAIN = re.compile(r"\+?[0-9]{1,18}(?:[.,]00?)?")
"""Spreadsheets write 3 as "3.0" or "3,00". "3.000" may mean three thousand, so it is refused."""

_SCIENTIFIC = re.compile(r"\+?[0-9](?:[.,][0-9]{1,20})?[eE]\+?[0-9]{1,3}")

_FLAGS = {0: False, "false": False, "no": False, 1: True, "true": True, "yes": True}


def cell_value(label: str, column: str, cell: str) -> str | int:
    """What a cell of a column says. An error starts with the label."""
    try:
        return _value(column, cell)
    except ValueError as error:
        raise ValueError(f"{label} {error}, not {reprlib.repr(cell)}") from None


def _value(column: str, cell: str) -> str | int:
    if column in TEXT_COLUMNS:
        if cell.lower().rstrip(":") == "total":
            raise ValueError("must belong to a layer (remove a row of totals)")
        return cell
    number = _whole_number(cell)
    if column in FLAG_COLUMNS:
        if (flag := _FLAGS.get(cell.lower() if number is None else number)) is None:
            raise ValueError("must be 0 or 1")
        return flag
    if number is None:
        raise ValueError("must be a whole number in plain digits")
    least = 0 if column.startswith("pad") else 1
    if not least <= number < INTEGER_LIMIT:
        raise ValueError(f"must be from {least} to {INTEGER_LIMIT - 1}")
    return number


def _whole_number(cell: str) -> int | None:
    """A spreadsheet shows 1024 as "1.02E+03", so the digits must reach down to the units."""
    if not (_PLAIN.fullmatch(cell) or _SCIENTIFIC.fullmatch(cell)):
        return None
    number = Decimal(cell.replace(",", "."))
    if int(number.as_tuple().exponent) > 0:
        raise ValueError("must be given to its last digit, as it may have been rounded")
    return int(number) if number == int(number) else None
