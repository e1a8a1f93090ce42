"""The labelled lines with which `convkern sass` sums up a kernel."""

from collections.abc import Iterable, Iterator, Sequence

from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.jit.sass import Instruction, bank_conflicts, instruction_mix

OPCODES_SHOWN = 8

Line = tuple[str, str]


def occupancy_text(target: Target, threads: int, registers: int, shared_bytes: int) -> str:
    blocks, share, limit = occupancy(target, threads, registers, shared_bytes)
    return f"{share:.0%}: blocks on a multiprocessor are held to {blocks} by {limit}"


def loop_lines(loop: Sequence[Instruction], whole: Sequence[Instruction]) -> Iterator[Line]:
    """The instruction mix of the mainloop, or with none that of the whole kernel."""
    shown = loop or whole
    yield "Mainloop" if loop else "No loop", f"{len(shown)} instructions"
    mix = instruction_mix(shown)
    for opcode, count in mix.most_common(OPCODES_SHOWN):
        yield "", f"{opcode:<8}{count:>5}{count / mix.total():>7.1%}"
    if mix["FFMA"]:
        conflicts = len(bank_conflicts(shown))
        yield "Conflicts", f"{conflicts} of {mix['FFMA']} FFMA read two registers from one bank"


def show(heading: str, lines: Iterable[Line], listing: Sequence[Instruction]) -> None:
    print(f"\n{heading}")
    for label, text in lines:
        print(f"  {label:<11}{text}")
    for instruction in listing:
        print(f"    {instruction.text}")
