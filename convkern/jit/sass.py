"""What a kernel's machine code says of its speed: its main loop, its mix, its bank conflicts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from convkern.jit.disassembly import Instruction, disassemble

__all__ = [
    "Instruction",
    "bank_conflicts",
    "disassemble",
    "instruction_mix",
    "main_loop",
]

_MULTIPLY_ADDS = {"FFMA": 1, "DFMA": 1, "HMMA": 64, "HGMMA": 512}
"""A thread's rough work in one instruction, so that an epilogue cannot outweigh tensor cores."""

_BANKS = 2
_REGISTER = re.compile(r"[-~|]*R(\d+)")
_PREDICATE = re.compile(r"!?U?P[\dT]")
_ADDRESS = re.compile(r"(desc)?\[")


def main_loop(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Of the innermost loops, the one with the most arithmetic; empty if no loop has any.

    A loop with no arithmetic, such as a wait on a barrier, is just a part of the one around it.
    """
    loops = [loop for loop in _loops(instructions) if _arithmetic(loop)]
    innermost = [loop for loop in loops if not any(_encloses(loop, other) for other in loops)]
    return max(innermost, key=_arithmetic, default=[])


def instruction_mix(instructions: Sequence[Instruction]) -> Counter[str]:
    """How often each opcode occurs, whatever its modifiers."""
    return Counter(instruction.opcode for instruction in instructions)


def bank_conflicts(instructions: Sequence[Instruction]) -> list[Instruction]:
    """The FFMAs that read two distinct registers from one bank.

    An operand comes from the reuse cache instead of its bank if the last instruction to use
    its slot had the same register there, marked `.reuse`.
    """
    found = []
    kept: dict[int, int | None] = {}
    for instruction in instructions:
        read = set()
        for slot, register, reuse in _register_sources(instruction):
            if kept.get(slot) != register:
                read.add(register)
            kept[slot] = register if reuse else None
        if instruction.opcode == "FFMA" and len({each % _BANKS for each in read}) < len(read):
            found.append(instruction)
    return found


def _loops(instructions: Sequence[Instruction]) -> Iterator[list[Instruction]]:
    position = {instruction.address: index for index, instruction in enumerate(instructions)}
    for end, branch in enumerate(instructions):
        if branch.opcode == "BRA" and branch.target is not None:
            body = list(instructions[position.get(branch.target, end + 1) : end + 1])
            if body and _runs_through(body):
                yield body


def _runs_through(body: Sequence[Instruction]) -> bool:
    """Whether control can get from the first instruction to the last.

    ptxas moves slow paths, such as a barrier's retry, behind the kernel's end. The branch back
    from one goes backward, yet closes no loop.
    """
    reached, targets = True, set()
    for instruction in body[:-1]:
        reached = reached or instruction.address in targets
        if reached:
            targets.add(instruction.target)
            reached = _falls_through(instruction)
    return reached or body[-1].address in targets


def _falls_through(instruction: Instruction) -> bool:
    if instruction.predicate:
        return True
    if instruction.opcode == "BRA":
        return len(instruction.operands) > 1  # The operand before the label is a condition.
    return instruction.opcode not in ("EXIT", "RET")


def _encloses(outer: Sequence[Instruction], inner: Sequence[Instruction]) -> bool:
    within = outer[0].address <= inner[0].address and inner[-1].address <= outer[-1].address
    return within and len(inner) < len(outer)


def _arithmetic(instructions: Sequence[Instruction]) -> int:
    return sum(_MULTIPLY_ADDS.get(instruction.opcode, 0) for instruction in instructions)


def _register_sources(instruction: Instruction) -> Iterator[tuple[int, int, bool]]:
    """The slot, the number and the reuse flag of each register read through the operand slots."""
    if any(_ADDRESS.match(operand) for operand in instruction.operands):
        return  # Loads and stores fetch their registers by another path.
    values = [operand for operand in instruction.operands if not _PREDICATE.fullmatch(operand)]
    sources = values if instruction.opcode.endswith("SETP") else values[1:]
    first_slot = 1 if instruction.opcode == "MOV" else 0
    for slot, operand in enumerate(sources, first_slot):
        if register := _REGISTER.match(operand):
            yield slot, int(register[1]), ".reuse" in operand
