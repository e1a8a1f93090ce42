"""Checks a rewritten loop against the original, from the bits of both.

It shares with the rewrite only how bits are decoded, and what `loop` has found out of the original.
"""

from collections.abc import Sequence
from itertools import chain

from convkern.jit.reschedule.encoding import (
    ALL_SCOREBOARDS,
    BAR,
    COPY_GROUPS,
    HANDOVER,
    LDGDEPBAR,
    LDGSTS,
    LONGEST_STALL,
    LONGEST_WITHOUT_YIELD,
    NO_SCOREBOARD,
    PRODUCT_LATENCY,
    SCOREBOARDS,
    WAITING,
    Kind,
    Operation,
    decode,
)
from convkern.jit.reschedule.loop import Loop
from convkern.jit.reschedule.symbolic import Symbols


class WrongRewrite(Exception):
    """The rewritten loop might give another result than the original."""


def verify(original: Loop, words: Sequence[int]) -> None:
    """`words` stand in for the instruction before the loop, and for the loop."""
    entry, *body = map(decode, words)
    new = original._replace(entry=entry, body=body)
    origins = _origins(original, new)
    _check_ends(original, new)
    _check_control_codes(original, new, origins)
    _check_latencies(original, new, origins)
    _check_overwrites(new)
    _check_scoreboards(original, new, origins)
    _check_reuse(body)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise WrongRewrite(fault)


def _origins(original: Loop, new: Loop) -> list[int]:
    """Where each instruction stands in the original, given that both loops compute the same."""
    symbols = Symbols()
    before, after = symbols.run(original.body), symbols.run(new.body)
    _require(sorted(before.terms) == sorted(after.terms), "an instruction computes something else")
    _require(after.terms[-1] == before.state, "the loop does not end in its branch")
    for register, (wanted, held) in enumerate(zip(before.registers, after.registers, strict=True)):
        _require(wanted == held or register in original.scratch, "a register ends up wrong")
    operands = (each for operation in new.body for each in (*operation.sources, operation.result))
    _require(all(each.start % len(each) == 0 for each in operands if each), "a misaligned operand")
    places = {term: index for index, term in enumerate(before.terms)}
    return [places[term] for term in after.terms]


def _check_ends(original: Loop, new: Loop) -> None:
    """One turn stands for all of them, if each starts and ends with nothing under way."""
    entry = original.entry.control._replace(stall=LONGEST_STALL, yields=True, reuse=0)
    _require(new.entry.bits == original.entry.with_control(entry), "the loop starts too soon")
    for end in (new.body[0], new.body[-1]):
        _require(end.control.waits == ALL_SCOREBOARDS, "an end of the loop does not wait")
    _require(new.body[-1].control.stall >= PRODUCT_LATENCY, "the loop ends too soon")


def _check_control_codes(original: Loop, new: Loop, origins: Sequence[int]) -> None:
    for operation, origin in zip(new.body, origins, strict=True):
        control = operation.control
        shortest = original.body[origin].control.stall if operation.opcode in WAITING else 1
        _require(control.stall >= shortest, "a stall is too short")
        is_legal = not control.reuse if control.yields else control.stall <= LONGEST_WITHOUT_YIELD
        _require(is_legal, "a control code has no meaning")


def _check_latencies(original: Loop, new: Loop, origins: Sequence[int]) -> None:
    """A product's latency is known. Any other is taken to be all the time that ptxas left it."""
    old_cycles, cycles = original.cycles(), new.cycles()
    writers: dict[int, int] = {}
    other = fence = -1
    for at, operation in enumerate(new.body):
        earlier = {writers.get(register, -1) for source in operation.sources for register in source}
        if operation.kind is not Kind.PRODUCT:
            earlier.add(fence if operation.kind is Kind.LOAD else other)
        for each in earlier - {-1}:
            latency = min(old_cycles[origins[at]] - old_cycles[origins[each]], LONGEST_STALL)
            if not new.body[each].keeps_its_order:  # A load has its scoreboard instead.
                latency = PRODUCT_LATENCY * (new.body[each].kind is Kind.PRODUCT)
            elif operation.kind is Kind.BRANCH:
                latency = LONGEST_STALL
            _require(cycles[at] - cycles[each] >= latency, "a result is used too soon")
        writers.update(dict.fromkeys(operation.result, at))
        other = at if operation.keeps_its_order else other
        fence = at if operation.kind is Kind.FENCE else fence


def _check_overwrites(new: Loop) -> None:
    """A result that has been read is known to be there, so only the others can come too late."""
    unread: dict[int, int] = {}
    for previous, operation, cycle in zip(
        [new.entry, *new.body], new.body, new.cycles(), strict=False
    ):
        for register in chain(*operation.sources):
            unread.pop(register, None)
        for register in unread.keys() & operation.result:
            _require(cycle - unread[register] >= LONGEST_STALL, "two results race")
        unread.update(dict.fromkeys(operation.result, cycle))
        if operation.is_asynchronous and operation.overwrites(previous):
            _require(previous.control.stall >= HANDOVER, "a source is overwritten too soon")


def _check_scoreboards(original: Loop, new: Loop, origins: Sequence[int]) -> None:
    settled, cycles = original.settled(), new.cycles()
    pending: list[tuple[int, int]] = []
    for at, operation in enumerate(new.body):
        control = operation.control
        _require(not control.waits >> COPY_GROUPS & 1, "an instruction waits for all the copies")
        pending = [
            (each, scoreboard)
            for each, scoreboard in pending
            if not (control.waits >> scoreboard & 1 and cycles[at] - cycles[each] >= HANDOVER)
        ]
        for each, _ in pending:
            slow = new.body[each]
            _require(not _overlap(slow, operation), "a register is touched while it is in flight")
            _require(operation.opcode != BAR and operation.kind is not Kind.BRANCH, "a late load")
            relied_on = slow.kind is not Kind.LOAD and origins[each] <= settled[origins[at]]
            _require(
                not (operation.keeps_its_order and relied_on), "a wait of the original is missing"
            )
        own, spare = control.write_scoreboard, control.read_scoreboard
        own, spare = (spare, own) if operation.opcode == LDGSTS else (own, spare)
        usual = COPY_GROUPS if operation.opcode == LDGDEPBAR else NO_SCOREBOARD
        is_right = own in SCOREBOARDS if operation.is_asynchronous else own == usual
        _require(is_right and spare == NO_SCOREBOARD, "an instruction has the wrong scoreboard")
        pending += [(at, own)] * operation.is_asynchronous


def _overlap(slow: Operation, later: Operation) -> bool:
    races = any(register in later.result for register in slow.result)
    return races or slow.overwrites(later) or later.overwrites(slow)


def _check_reuse(body: Sequence[Operation]) -> None:
    """The cache does not notice a write, so no register may change while it could be in there."""
    cached: set[tuple[int, int]] = set()
    for operation in body:
        reuse = operation.control.reuse
        _require(reuse < (8 if operation.kind is Kind.PRODUCT else 1), "a stray reuse flag")
        if operation.kind is Kind.PRODUCT:
            for place, (register,) in enumerate(operation.sources):
                cached.discard((place, register))
                cached.update([(place, register)] * (reuse >> place & 1))
        _require(all(register not in operation.result for _, register in cached), "a stale operand")
        pauses = operation.control.yields or operation.kind is Kind.BRANCH
        _require(not (cached and pauses), "an operand stays cached while another warp runs")
