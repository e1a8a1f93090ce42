"""When a problem stops getting kernels of its own."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from convkern.ir.problem import Problem
from convkern.ir.program import Program
from convkern.jit.render import render


@dataclass
class _Record:
    """The members of a size class that have kernels of their own."""

    programs: dict[Hashable, Program] = field(default_factory=dict)
    """Only the first keeps its own, which is not rendered unless a second member comes."""
    kernels: set[int] = field(default_factory=set)
    """The hashes of their sources, from the second member on."""
    closed: bool = False

    def kernels_with(self, *programs: Program) -> set[int]:
        if not self.kernels:
            self.kernels = _kernels(*self.programs.values())
        return self.kernels | _kernels(*programs)


_records: dict[Hashable, _Record] = {}
_lock = threading.Lock()
_counts = ContextVar("counts", default=True)


@contextmanager
def uncounted() -> Iterator[None]:
    """Problems get the answers that they would get now, but use up none of a class's kernels."""
    token = _counts.set(False)
    try:
        yield
    finally:
        _counts.reset(token)


def dynamic_twin(problem: Problem, own: Program, context: Hashable) -> Problem | None:
    """The problem with its sizes dynamic, or None while its size classes have few kernels."""
    if not own.launches:
        return None
    sizes = tuple(tensor.shape for tensor in (*problem.inputs, *problem.outputs))
    classes = [*problem.size_classes()]
    with _lock:
        records = [(each, _record((each.key, context))) for each in classes]
        new = [(each, record) for each, record in records if sizes not in record.programs]
        for size_class, record in new:
            if record.programs and not record.closed:
                record.closed = len(record.kernels_with(own)) > size_class.kernels
            if record.closed:
                return size_class.dynamic
        for _, record in new:
            record.kernels = record.kernels_with(own) if record.programs else set()
            record.programs[sizes] = Program() if record.programs else own
        return None


def _record(key: Hashable) -> _Record:
    record = _records.setdefault(key, _Record())
    return record if _counts.get() else replace(record, programs={**record.programs})


def _kernels(*programs: Program) -> set[int]:
    return {hash(render(launch).source) for program in programs for launch in program.launches}
