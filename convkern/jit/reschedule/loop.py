"""Finds a kernel's FMA mainloop, and what the code around it relies on."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from convkern.jit.reschedule.encoding import (
    BRA,
    CALL,
    COPY_GROUPS,
    DEPBAR,
    EXIT,
    LDC,
    LDGDEPBAR,
    LDS,
    RET,
    SCOREBOARDS,
    Kind,
    Operation,
)

_CONTROL_FLOW = range(0x140, 0x160)
_GOES_ON = {0x141, 0x142, 0x145, 0x146, 0x148, 0x15D}
"""BSYNC, BREAK, BSSY, YIELD, WARPSYNC and NANOSLEEP take a thread nowhere else."""


class NotUnderstood(Exception):
    """The loop is not one that the pass can vouch for, and so stays as it is."""


class Loop(NamedTuple):
    start: int
    entry: Operation
    """The instruction before it."""
    body: Sequence[Operation]
    """It ends in its only branch."""
    scratch: frozenset[int]
    """The registers that it writes, and whose last value nothing reads."""

    def cycles(self) -> list[int]:
        """When each instruction issues, if nothing waits."""
        return [0, *accumulate(each.control.stall for each in self.body[:-1])]

    def settled(self) -> list[int]:
        """For each instruction, the last one whose scoreboard has been waited for by then.

        ptxas may rely on that one and all before it being done with their predicates and uniform
        registers, which the pass does not follow.
        """
        latest, setters, found = -1, dict.fromkeys(SCOREBOARDS, -1), []
        for index, operation in enumerate(self.body):
            control = operation.control
            if control.waits:
                latest = max([latest, *(setters[s] for s in SCOREBOARDS if control.waits >> s & 1)])
            found.append(latest)
            setters[control.write_scoreboard] = setters[control.read_scoreboard] = index
        return found


def find_loop(kernel: Sequence[Operation]) -> Loop:
    """The loop with the most products, of those that consist of known instructions."""
    jumps = {at: at + each.jump for at, each in enumerate(kernel) if each.opcode in (BRA, CALL)}
    spans = [(top, end) for end, top in jumps.items() if _is_straight(kernel, top, end)]
    if not spans:
        raise NotUnderstood("every loop has a branch or an unknown instruction in it")
    top, end = max(spans, key=lambda span: _products(kernel[span[0] : span[1]]))
    if any(top <= target <= end for at, target in jumps.items() if at != end):
        raise NotUnderstood("the loop has a second way in")
    if any(target <= top for at, target in jumps.items() if kernel[at].opcode == CALL):
        raise NotUnderstood("the loop may be in a function, whose caller reads its registers")
    body = kernel[top : end + 1]
    if not all(each.control.stall for each in body):
        raise NotUnderstood("a stall of zero stands for a wait of unknown length")
    if not all(map(_counts_copies_plainly, body)):
        raise NotUnderstood("the scoreboard of the copies has a second use")
    block = max((target for target in jumps.values() if target < top), default=0)
    if not (_is_counted(LDS, kernel[block:top], body) and _is_counted(LDC, kernel[:top], body)):
        raise NotUnderstood("no scoreboard tells when the loads before the loop are done")
    written = {register for each in body for register in each.result}
    return Loop(top, kernel[top - 1], body, frozenset(written - _live(kernel, end, written)))


def _is_straight(kernel: Sequence[Operation], top: int, end: int) -> bool:
    inner = (kernel[at].kind for at in range(top, end))
    closes = 0 < top < end and kernel[end].kind is Kind.BRANCH
    return closes and not any(kind in (Kind.BRANCH, Kind.UNKNOWN) for kind in inner)


def _products(operations: Sequence[Operation]) -> int:
    return sum(each.kind is Kind.PRODUCT for each in operations)


def _counts_copies_plainly(operation: Operation) -> bool:
    """Only a commit counts on that scoreboard, and only `DEPBAR` waits for it and for no other."""
    control = operation.control
    if control.waits >> COPY_GROUPS & 1 or control.read_scoreboard == COPY_GROUPS:
        return False
    if operation.opcode == DEPBAR:
        return (operation.bits >> 44 & 7, operation.bits >> 32 & 0x3F) == (COPY_GROUPS, 0)
    if operation.opcode == LDGDEPBAR:
        return control.write_scoreboard == COPY_GROUPS
    sets = {control.write_scoreboard, control.read_scoreboard} & {COPY_GROUPS, *SCOREBOARDS}
    return COPY_GROUPS not in sets and (operation.is_asynchronous or not sets)


def _is_counted(opcode: int, before: Sequence[Operation], body: Sequence[Operation]) -> bool:
    """Whether the loads of one kind before the loop need no load within it to tell their end.

    Such loads end in order, so ptxas lets the scoreboard of one stand for all before it.
    """
    earlier, within = (
        [o for o in part if o.opcode == opcode and o.result] for part in (before, body)
    )
    return not within or any(last.control.write_scoreboard in SCOREBOARDS for last in earlier[-1:])


def _live(kernel: Sequence[Operation], start: int, registers: set[int]) -> set[int]:
    """Those of the registers that some path from `start` may read before it writes them."""
    live: set[int] = set()
    followed: dict[int, frozenset[int]] = {}
    paths = [(start, frozenset(registers))]
    while paths:
        at, intact = paths.pop()
        if at >= len(kernel) or not (intact := intact - followed.get(at, frozenset()) - live):
            continue
        followed[at] = intact | followed.get(at, frozenset())
        operation = kernel[at]
        live.update(*(intact.intersection(source) for source in operation.sources))
        if not operation.is_conditional:
            intact = intact.difference(operation.result)
        paths += ((each, intact) for each in _successors(operation, at))
    return live


def _successors(operation: Operation, at: int) -> Iterator[int]:
    """A return has none, as what follows a call counts as the call's own successor."""
    opcode = operation.opcode
    if opcode in _CONTROL_FLOW and opcode not in {BRA, CALL, EXIT, RET} | _GOES_ON:
        raise NotUnderstood("the kernel jumps to an address that it computes")
    if opcode in (BRA, CALL):
        yield at + operation.jump
    if opcode not in (BRA, EXIT, RET) or operation.is_conditional:
        yield at + 1
