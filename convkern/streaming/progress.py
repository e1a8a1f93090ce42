"""The bar that long work shows."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

PATIENCE_SECONDS = 1.0
"""Work that is over sooner gets no bar unless it asks for one."""

Update = Callable[[int], None]
"""A function that is told how many slices are done."""


@contextmanager
def progress_bar(total: int, shown: bool | None) -> Iterator[Update]:
    """A bar on stderr. If `shown` is None it is for terminals only, and goes at the end."""
    wanted = bool(sys.stderr and sys.stderr.isatty()) if shown is None else shown
    due = time.monotonic() + (0 if shown else PATIENCE_SECONDS)
    update: Update | None = None

    def report(done: int) -> None:
        nonlocal update
        if wanted and time.monotonic() >= due:
            update = update or stack.enter_context(_bar(total, transient=not shown))
            update(done)

    with ExitStack() as stack:
        yield report


@contextmanager
def _bar(total: int, transient: bool) -> Iterator[Update]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=transient, redirect_stdout=False, auto_refresh=False
    ) as bar:
        task = bar.add_task("map_chunks", total=total)
        yield lambda done: bar.update(task, completed=done, refresh=True)
