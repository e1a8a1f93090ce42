"""Allocates the registers of a loop afresh, for a new order of its instructions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from convkern.jit.reschedule.dataflow import Node, Value
from convkern.jit.reschedule.encoding import LDGSTS, LONGEST_STALL, Kind

Group = tuple[tuple[Value, ...], int]
"""Values that wide operands tie to neighbouring registers, and the alignment that they need."""


def allocate(order: Sequence[Node], lingering: int) -> dict[Value, int] | None:
    """Each value's register, among those that the original writes. None if they are too few.

    A copy's addresses are left alone for `lingering` instructions, so that none waits to take them.
    """
    lives = _lives(order, lingering)
    usable = {register for node in order for register in node.operation.result}
    taken: dict[int, int] = defaultdict(int)
    allocation = {}
    for group, width in sorted(_groups(order, lives), key=lambda g: (not _is_pinned(g[0]), -g[1])):
        shifts: Iterable[int] = (0,)
        if not _is_pinned(group):
            moves = (register - group[0].register for register in sorted(usable))
            shifts = (
                shift
                for shift in moves
                if shift % width == 0 and all(value.register + shift in usable for value in group)
            )
        for shift in shifts:
            if not any(taken[value.register + shift] & lives[value] for value in group):
                break
        else:
            return None
        for value in group:
            allocation[value] = value.register + shift
            taken[value.register + shift] |= lives[value]
    return allocation


def _lives(order: Sequence[Node], lingering: int) -> dict[Value, int]:
    """For each value, a mask of the instructions before which it must be in its register."""
    born: dict[Value, int] = {}
    dies: dict[Value, int] = {}
    for position, node in enumerate(order):
        last = position + lingering * (node.operation.opcode == LDGSTS)
        for source in node.sources:
            dies.update(dict.fromkeys(source, last))
        for value in node.result:
            born[value] = position + 1
            dies[value] = position + LONGEST_STALL  # It stays so if nothing reads the value.
    return {
        value: (2 << (len(order) if value.is_carried else last)) - (1 << born.get(value, 0))
        for value, last in dies.items()
    }


def _groups(order: Sequence[Node], values: Iterable[Value]) -> list[Group]:
    tied: dict[Value, Group] = {value: ((value,), 1) for value in values}
    for operand in (each for node in order for each in (*node.sources, node.result)):
        if len(operand) > 1:
            members = tuple(dict.fromkeys(each for value in operand for each in tied[value][0]))
            width = max(len(operand), *(tied[value][1] for value in operand))
            tied.update(dict.fromkeys(members, (members, width)))
    return list(dict.fromkeys(tied.values()))


def _is_pinned(group: Sequence[Value]) -> bool:
    """What crosses the loop's ends stays where it is, and so does every sum."""
    return any(
        value.is_carried or not value.producer or value.producer.kind is Kind.PRODUCT
        for value in group
    )
