"""Runs one turn of a loop on symbols, so that two loops can be told to compute the same."""

from collections.abc import Sequence
from typing import NamedTuple

from convkern.jit.reschedule.encoding import REGISTERS, Kind, Operation


class Run(NamedTuple):
    terms: list[int]
    """What each instruction computes. Equal numbers are equal terms."""
    registers: list[object]
    """What each holds in the end."""
    state: int
    """The predicates, the uniform registers, the copies and barriers, and the branch."""


class Symbols:
    """Numbers the terms of several runs alike."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def run(self, body: Sequence[Operation]) -> Run:
        """Sums are terms too, so their order counts. Only a product's factors commute."""
        registers: list[object] = [*range(REGISTERS)]
        terms, state, memory = [], -1, -1
        for operation in body:
            inputs = [registers[each] for source in operation.sources for each in source]
            if operation.kind is Kind.PRODUCT:
                term = self._number(operation.skeleton, frozenset(inputs[:2]), inputs[2])
            elif operation.kind is Kind.LOAD:
                term = self._number(operation.skeleton, memory, *inputs)
            else:
                term = state = self._number(operation.skeleton, state, *inputs)
                memory = state if operation.kind is Kind.FENCE else memory
            terms.append(term)
            for part, register in enumerate(operation.result):
                registers[register] = term, part
        return Run(terms, registers, state)

    def _number(self, *term: object) -> int:
        return self._numbers.setdefault(term, len(self._numbers))
