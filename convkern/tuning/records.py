"""Tuning records on disk. `docs/tuning.md` has the format, which later releases must still read."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import Field, fields, is_dataclass
from typing import Any, NamedTuple

from convkern.arch.target import Target
from convkern.ir.dtype import DType
from convkern.ir.problem import Problem
from convkern.ir.program import Program
from convkern.jit import compiler
from convkern.jit.render import render
from convkern.jit.storage import Store, digest

VERSION = 1
DISK_LIMIT_BYTES = 64 << 20
RECORDS = Store("tuning", ".record", holds_code=False)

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
    """Its winners, the newest first."""


def subject_of(problem: Problem, target: Target, precision: str | None) -> Subject:
    return {
        "problem": {"kind": problem.kind, **_plain(problem)},
        "precision": precision if problem.dtype.real is DType.FLOAT32 else None,
        "gpu": {name: getattr(target, name) for name in _GPU_FIELDS},
        "compiler": compiler.compiler_version(),
    }


def key_of(subject: Subject) -> str:
    return digest(json.dumps(subject, sort_keys=True))


def sources_of(program: Program) -> str:
    """A digest that changes with any of the program's kernels."""
    return digest(*compiler.FLAGS, *(render(launch).source for launch in program.launches))


def read(key: str) -> Record | None:
    """The record of a key, or None if it is absent, damaged, or of a later version."""
    if (payload := RECORDS.read(key)) is None:
        return None
    try:
        match json.loads(payload):
            case {"version": version, "subject": dict(subject), "winners": list(winners)}:
                if version == VERSION and key_of(subject) == key:
                    return Record(subject, tuple(map(_winner, winners)))
    except (ValueError, RecursionError):
        pass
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


def _winner(entry: object) -> Winner:
    match entry:
        case {
            "algorithm": str(algorithm),
            "sources": str(sources),
            "seconds": float(seconds),
            "deterministic": bool(deterministic),
            "workspace_limit": int(limit),
        } if 0 <= seconds < math.inf and 0 <= limit <= sys.float_info.max:
            return Winner(algorithm, sources, seconds, deterministic, limit)
    raise ValueError("a field of a winner is missing, of the wrong type or out of range")


def _plain(value: object) -> Any:
    """A value as JSON. Fields at their defaults are left out, so adding one changes no key."""
    if is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: _plain(item) for field, item in pairs if not _is_usual(field, item)}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return value.label if isinstance(value, DType) else value


def _is_usual(field: "Field[Any]", value: Any) -> bool:
    """A setting with an entry for each axis is at its default if all of them are."""
    usual = field.metadata.get("usual")
    return bool(value == field.default if usual is None else {*value} == {usual})
