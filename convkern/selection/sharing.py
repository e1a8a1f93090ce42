"""When a problem stops getting kernels of its own."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

from convkern.jit.render import render
from convkern.kernels.program import Program
from convkern.problems import AnyProblem, outputs_of
from convkern.problems.family import Family


@dataclass
class _Record:
    """The members of a family that have kernels of their own."""

    programs: dict[Hashable, Program] = field(default_factory=dict)
    kernels: set[int] = field(default_factory=set)
    """The hashes of their sources, from the second member on."""
    closed: bool = False

    def kernels_with(self, *programs: Program) -> set[int]:
        if not self.kernels:
            self.kernels = _kernels(*self.programs.values())
        return self.kernels | _kernels(*programs)


_records: dict[Hashable, _Record] = {}
_lock = threading.Lock()


def varying_twin(problem: AnyProblem, own: Program, context: Hashable) -> AnyProblem | None:
    """The problem with its sizes left to run time, or None while its families have few kernels."""
    if not own.launches:
        return None
    sizes = tuple(tensor.shape for tensor in (*problem.inputs, *outputs_of(problem)))
    families: list[Family[AnyProblem]] = [*problem.families()]
    with _lock:
        records = [_records.setdefault((family.key, context), _Record()) for family in families]
        new = [(f, r) for f, r in zip(families, records, strict=True) if sizes not in r.programs]
        for family, record in new:
            if record.programs and not record.closed:
                record.closed = len(record.kernels_with(own)) > family.kernels
            if record.closed:
                return family.shared
        for _, record in new:
            record.kernels = record.kernels_with(own) if record.programs else set()
            record.programs[sizes] = own
        return None


def _kernels(*programs: Program) -> set[int]:
    return {hash(render(launch).text) for program in programs for launch in program.launches}
