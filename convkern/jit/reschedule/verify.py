"""Checks a rewritten loop against the original, from the bits of both and nothing else."""

from collections.abc import Sequence

from convkern.jit.reschedule.encoding import (
    ALL_SCOREBOARDS,
    BAR,
    COPY_GROUPS,
    HANDOVER,
    LDGDEPBAR,
    LDGSTS,
    LONGEST_STALL,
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
    _check_stalls(original, new, origins)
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


def _check_stalls(original: Loop, new: Loop, origins: Sequence[int]) -> None:
    """A product's latency is known. Any other is taken to be all the time that ptxas left it."""
    old_cycles, cycles = original.cycles(), new.cycles()
    writers: dict[int, int] = {}
    unread: set[int] = set()
    other = fence = -1
    for at, operation in enumerate(new.body):
        reads = {register for source in operation.sources for register in source}
        earlier = {writers[register] for register in reads if register in writers}
        if operation.kind is not Kind.PRODUCT:
            earlier.add(fence if operation.kind is Kind.LOAD else other)
        for each in earlier - {-1}:
            latency = min(old_cycles[origins[at]] - old_cycles[origins[each]], LONGEST_STALL)
            if new.body[each].kind in (Kind.PRODUCT, Kind.LOAD):
                latency = PRODUCT_LATENCY * (new.body[each].kind is Kind.PRODUCT)
            elif operation.kind is Kind.BRANCH:
                latency = LONGEST_STALL
            _require(cycles[at] - cycles[each] >= latency, "a result is used too soon")
        unread -= reads
        for each in unread.intersection(operation.result):
            _require(cycles[at] - cycles[writers[each]] >= LONGEST_STALL, "two results race")
        shortest = original.body[origins[at]].control.stall if operation.opcode in WAITING else 1
        _require(operation.control.stall >= shortest, "a stall is too short")
        if at and operation.is_asynchronous and operation.overwrites(new.body[at - 1]):
            _require(cycles[at] - cycles[at - 1] >= HANDOVER, "a source is overwritten too soon")
        unread.update(operation.result)
        writers.update(dict.fromkeys(operation.result, at))
        other = other if operation.kind in (Kind.PRODUCT, Kind.LOAD) else at
        fence = at if operation.kind is Kind.FENCE else fence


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
        is_other = operation.kind not in (Kind.PRODUCT, Kind.LOAD)
        for each, _ in pending:
            slow = new.body[each]
            _require(not _overlap(slow, operation), "a register is touched while it is in flight")
            _require(operation.opcode != BAR and operation.kind is not Kind.BRANCH, "a late load")
            relied_on = slow.kind is not Kind.LOAD and origins[each] <= settled[origins[at]]
            _require(not (is_other and relied_on), "a wait of the original is missing")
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
    _require(not cached, "an operand stays cached past the loop's end")
