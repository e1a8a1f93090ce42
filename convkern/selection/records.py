"""Tuning records on disk. `docs/tuning.md` has the format, which later releases must still read."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from convkern.jit import compiler
from convkern.jit.render import render
from convkern.jit.storage import Store, digest
from convkern.kernels.program import Program
from convkern.problems import AnyProblem
from convkern.problems.dtypes import DType
from convkern.problems.target import Target

VERSION = 1
DISK_LIMIT_BYTES = 64 << 20
RECORDS = Store("tuning", ".record")

Subject = dict[str, Any]
"""What a record is about: a problem, at a precision, on a GPU, under a compiler."""

_GPU_FIELDS = ("name", "capability", "multiprocessors", "shared_bytes", "block_shared_bytes")


class Winner(NamedTuple):
    """The best algorithm under one setting of the filters. The fields are those of the format."""

    algorithm: str
    sources: str
    seconds: float
    deterministic: bool
    workspace_limit: int


class Record(NamedTuple):
    subject: Subject
    winners: tuple[Winner, ...]
    """The newest first."""


def subject_of(problem: AnyProblem, target: Target, precision: str | None) -> Subject:
    return {
        "problem": {"kind": type(problem).__name__.lower(), **_plain(problem)},
        "precision": precision if problem.dtype is DType.FLOAT32 else None,
        "gpu": {name: getattr(target, name) for name in _GPU_FIELDS},
        "compiler": compiler.compiler_version(),
    }


def key_of(subject: Subject) -> str:
    return digest(json.dumps(subject, sort_keys=True))


def sources_of(program: Program) -> str:
    """A digest that changes with any of the program's kernels."""
    return digest(*compiler.FLAGS, *(render(launch).text for launch in program.launches))


def read(key: str) -> Record | None:
    """None if the record is absent, damaged, or of a later version."""
    if (payload := RECORDS.read(key)) is None:
        return None
    try:
        content = json.loads(payload)
        if content["version"] != VERSION or key_of(content["subject"]) != key:
            return None
        return Record(content["subject"], tuple(map(_winner, content["winners"])))
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def write(subject: Subject, winners: Sequence[Winner]) -> bool:
    """Stores a record if the disk allows it, and says whether it did."""
    content = {"version": VERSION, "subject": subject, "winners": [w._asdict() for w in winners]}
    RECORDS.trim(DISK_LIMIT_BYTES)
    return RECORDS.write(key_of(subject), json.dumps(content).encode())


def stored() -> Iterator[Record]:
    """All records that can be read, the most recently used first."""
    records = (read(entry.path.stem) for entry in sorted(RECORDS.entries(), reverse=True))
    return filter(None, records)


def _winner(entry: dict[str, Any]) -> Winner:
    winner = Winner(*(entry[name] for name in Winner._fields))
    if tuple(map(type, winner)) != tuple(Winner.__annotations__.values()):
        raise TypeError(f"{winner} has a field of the wrong type")
    if winner.workspace_limit < 0:
        raise ValueError(f"{winner} has a negative limit")
    return winner


def _plain(value: object) -> Any:
    """As JSON. Fields at their defaults are left out, so that adding one changes no key."""
    if is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: _plain(item) for field, item in pairs if item != field.default}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return value.label if isinstance(value, DType) else value
