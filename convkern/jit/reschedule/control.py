"""Writes a scheduled loop out, with the stalls, scoreboards and reuse flags that it needs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, pairwise
from typing import NamedTuple

from convkern.jit.reschedule.dataflow import Node, Value
from convkern.jit.reschedule.encoding import (
    BANKS,
    BAR,
    COPY_GROUPS,
    HANDOVER,
    LDGDEPBAR,
    LDGSTS,
    LONGEST_STALL,
    LONGEST_WITHOUT_YIELD,
    PRODUCT_LATENCY,
    S2R,
    S2UR,
    SCOREBOARDS,
    WAITING,
    Control,
    Kind,
)
from convkern.jit.reschedule.loop import Loop

OTHERS, *LOADS = SCOREBOARDS
_BREAKS = (*WAITING, LDGDEPBAR, S2R, S2UR)
"""What ptxas keeps no operand in the reuse cache across."""


class _Step(NamedTuple):
    node: Node
    reads: set[int]
    writes: set[int]
    control: Control


def assemble(loop: Loop, cycles: Mapping[Node, int], registers: Mapping[Value, int]) -> list[int]:
    """The instruction before the loop, and then the loop. Nothing is under way at either end."""
    order = list(cycles)
    steps = list(_with_scoreboards(order, registers, loop.settled()))
    stalls = [_stall(step, following, cycles) for step, following in pairwise(steps)]
    stalls.append(max(order[-1].operation.control.stall, PRODUCT_LATENCY))
    words = [loop.entry.with_control(_stalled(loop.entry.control, LONGEST_STALL))]
    for step, stall, reuse in zip(
        steps, stalls, _reuse_flags(order, registers, stalls), strict=True
    ):
        operands = filter(None, (*step.node.sources, step.node.result))
        control = _stalled(step.control._replace(reuse=reuse), stall)
        words.append(step.node.operation.encoded((registers[v[0]] for v in operands), control))
    return words


def _stall(step: _Step, following: _Step, cycles: Mapping[Node, int]) -> int:
    scoreboards = 1 << step.control.write_scoreboard | 1 << step.control.read_scoreboard
    overwrites = following.node.operation.is_asynchronous and following.writes & step.reads
    least = HANDOVER if overwrites or following.control.waits & scoreboards else 1
    return max(cycles[following.node] - cycles[step.node], least)


def _stalled(control: Control, stall: int) -> Control:
    if stall > LONGEST_WITHOUT_YIELD:
        control = control._replace(yields=True, reuse=0)
    return control._replace(stall=stall)


def _with_scoreboards(
    order: Sequence[Node], registers: Mapping[Value, int], settled: Sequence[int]
) -> Iterator[_Step]:
    """Loads take four scoreboards in turn, and all else that is asynchronous shares the fifth."""
    pending: dict[int, list[Node]] = {each: [] for each in SCOREBOARDS}
    unwritten: dict[int, set[int]] = {each: set() for each in SCOREBOARDS}
    unread: dict[int, set[int]] = {each: set() for each in SCOREBOARDS}
    turns = cycle(LOADS)
    for node in order:
        operation = node.operation
        reads = {registers[value] for source in node.sources for value in source}
        writes = {registers[value] for value in node.result}
        waits = {s for s in SCOREBOARDS if unwritten[s] & (reads | writes) or unread[s] & writes}
        is_other = operation.keeps_its_order
        if is_other and pending[OTHERS] and pending[OTHERS][0].index <= settled[node.index]:
            waits.add(OTHERS)
        if operation.opcode == BAR or node in (order[0], order[-1]):
            waits.update(SCOREBOARDS)
        for each in waits:
            pending[each], unwritten[each], unread[each] = [], set(), set()
        mask = sum(1 << each for each in waits)
        control = Control(
            yields=operation.opcode in WAITING and operation.control.yields, waits=mask
        )
        if operation.opcode == LDGDEPBAR:
            control = control._replace(write_scoreboard=COPY_GROUPS)
        if operation.is_asynchronous:
            own = OTHERS if is_other else next(turns)
            pending[own].append(node)
            unwritten[own] |= writes
            unread[own] |= reads
            if operation.opcode == LDGSTS:
                control = control._replace(read_scoreboard=own)
            else:
                control = control._replace(write_scoreboard=own)
        yield _Step(node, reads, writes, control)


def _reuse_flags(
    order: Sequence[Node], registers: Mapping[Value, int], stalls: Sequence[int]
) -> list[int]:
    """A factor is kept if it is the next to be read from its bank in its place."""
    flags = [0] * len(order)
    last: dict[tuple[int, int], tuple[Value, int]] = {}
    for position, node in enumerate(order):
        if node.kind in (Kind.PRODUCT, Kind.ADDRESSING):
            for place, (value, *_) in zip(node.operation.places, node.sources, strict=True):
                kept, reader = last.pop(entry := (place, registers[value] % BANKS), (None, 0))
                if node.kind is Kind.PRODUCT and place < 2:
                    flags[reader] |= (kept is value) << place
                    last[entry] = value, position
        if node.operation.opcode in _BREAKS or stalls[position] > LONGEST_WITHOUT_YIELD:
            last.clear()
    return flags
