"""The options of the process, and of each thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple, TypedDict, Unpack

PRECISIONS = ("ieee", "auto", "tf32")


class Options(NamedTuple):
    tune: bool = False
    precision: str | None = None
    """None leaves each operation its own default."""
    deterministic: bool = True
    workspace_limit: int | None = None
    """None is twice the bytes of the inputs and the output, plus 64 MiB."""


class Changes(TypedDict, total=False):
    tune: bool
    precision: str | None
    deterministic: bool
    workspace_limit: int | None


_process = Options()


class _Thread(threading.local):
    """Unlike a context variable, this can be read and guarded by `torch.compile`."""

    def __init__(self) -> None:
        self.overrides: dict[str, Any] = {}
        self.latest = self.overrides, _process, _process
        """Some overrides, the process's options, and what the two came to."""


_thread = _Thread()


def current_options() -> Options:
    overrides = _thread.overrides
    # An older `torch.compile` cannot trace `_replace`.
    return Options(*map(overrides.get, Options._fields, _process)) if overrides else _process


def remembered_options() -> Options:
    """`current_options` for a warm call. It is quicker, but is not for `torch.compile` to trace."""
    overrides, process, found = _thread.latest
    if overrides is not _thread.overrides or process is not _process:
        _thread.latest = _thread.overrides, _process, (found := current_options())
    return found


def captured_options(precision: str | None) -> Options:
    """The current options with a call's own precision, for work that runs later."""
    check_precision(precision)
    tune, usual, deterministic, workspace_limit = current_options()
    return Options(tune, precision or usual, deterministic, workspace_limit)


def set_options(**changes: Unpack[Changes]) -> None:
    """Change any of `tune`, `precision`, `deterministic` and `workspace_limit` for the process."""
    global _process
    _process = _process._replace(**_checked(changes))


@contextmanager
def options(**changes: Unpack[Changes]) -> Iterator[None]:
    """Change any of the options of `set_options` in this thread, for the length of a `with`."""
    outer = _thread.overrides
    _thread.overrides = outer | _checked(changes)
    try:
        yield
    finally:
        _thread.overrides = outer


def check_precision(precision: object) -> None:
    if precision is not None and not (isinstance(precision, str) and precision in PRECISIONS):
        raise ValueError(f"precision must be one of {PRECISIONS} or None, got {precision!r}")


def _checked(changes: Changes) -> dict[str, Any]:
    for name, value in changes.items():
        if name not in Options._fields:
            raise TypeError(f"unknown option {name}={value!r}; the options are {Options._fields}")
        if name in ("tune", "deterministic") and not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, got {value!r}")
    check_precision(changes.get("precision"))
    if (limit := changes.get("workspace_limit")) is not None:
        if isinstance(limit, bool) or not isinstance(limit, Integral):
            raise TypeError(f"workspace_limit must be a whole number of bytes, got {limit!r}")
        if limit < 0:
            raise ValueError(f"workspace_limit must not be negative, got {limit!r}")
    return dict(changes)
