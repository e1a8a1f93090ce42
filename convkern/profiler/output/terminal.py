"""Tables in a terminal."""

from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from convkern.profiler.output import columns
from convkern.profiler.output.records import Result

WIDEST_NAME = 32
UNLIMITED = 1000


def print_results(results: Sequence[Result]) -> None:
    rows = ([each.title, *columns.numbers(each), columns.remark(each)] for each in results)
    print_table(["Layer", *columns.NUMBERS, "Algorithm"], rows, columns.NUMBERS)
    print(*columns.notes(results), sep="\n")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str]
) -> None:
    """A line is as long as it must be, as a table squeezed to fit would lose digits."""
    first, *others = headings
    table = Table(
        Column(first, max_width=WIDEST_NAME, overflow="fold"),
        *(Column(name, justify="right" if name in numeric else "left") for name in others),
        box=None,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(width=UNLIMITED)
    with console.capture() as capture:
        console.print(table)
    print(*(line.rstrip() for line in capture.get().splitlines()), sep="\n")
