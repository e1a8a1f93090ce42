"""Tables, as lines for a terminal."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from rich.cells import cell_len

from convkern.profiler.output import columns
from convkern.profiler.output.records import Result

WIDEST_NAME = 64
"""A longer name pushes only its own row to the right."""


def results_table(results: Sequence[Result]) -> Iterator[str]:
    numeric = columns.numeric(results)
    rows = ([each.title, *columns.numbers(each, numeric), columns.remark(each)] for each in results)
    yield from table(["Layer", *numeric, "Algorithm"], rows, numeric)
    yield from columns.notes(results)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str]
) -> Iterator[str]:
    """A table that, unlike rich's, is never squeezed until digits go, and takes 100,000 rows."""
    lines = [headings, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    widths[0] = min(widths[0], WIDEST_NAME)
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = zip(headings, line, gaps, strict=True)
        yield "  ".join(gap + c if name in numeric else c + gap for name, c, gap in cells).rstrip()
