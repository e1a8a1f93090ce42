"""A cubin's SASS, read through nvdisasm: its mainloop, instruction mix and bank conflicts."""

import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from convkern.jit.compiler import Cubin
from convkern.jit.tools import find_tool

_INSTRUCTION = re.compile(r"^\s*/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", re.MULTILINE)
_PARTS = re.compile(r"(?:@(\S+)\s+)?(\S+)\s*(.*)")
_LABEL = re.compile(r"^(\S+):(?=(?:\s+\S+:)*\s+/\*([0-9a-f]{4,})\*/)", re.MULTILINE)
_LABEL_USE = re.compile(r"`\((\S+)\)")

_MULTIPLY_ADDS = {"FFMA": 1, "DFMA": 1, "HFMA2": 2, "DMMA": 16, "HMMA": 64, "HGMMA": 512}
_MULTIPLY_ADDS |= {"IMMA": 128, "QMMA": 128, "IGMMA": 1024, "QGMMA": 1024}
"""A thread's rough work in one instruction, so that an epilogue cannot outweigh tensor cores."""

_BANKS = 2
_REGISTER = re.compile(r"[-~|]*R(\d+)")
_PREDICATE = re.compile(r"!?U?P[\dT]")
_ADDRESS = re.compile(r"(desc)?\[")


@dataclass(frozen=True)
class Instruction:
    """One machine instruction, such as `@!P0 LDS.128 R4, [R2+0x10]`."""

    address: int
    predicate: str | None
    """The condition that it runs under: "!P0"."""
    opcode: str
    """The operation alone: "LDS"."""
    modifiers: tuple[str, ...]
    """What follows the opcode's dots: ("128",)."""
    operands: tuple[str, ...]
    text: str
    target: int | None
    """The address of the label that it names, if it names one."""


def disassemble(cubin: Cubin) -> list[Instruction]:
    """The kernel's instructions, in the order of their addresses."""
    return parse(listing_of(cubin.image, "--print-code"))


def listing_of(image: bytes, *flags: str) -> str:
    """What nvdisasm prints for a cubin."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(image)
        command = [_nvdisasm(), *flags, str(path)]
        result = subprocess.run(command, capture_output=True, errors="replace", check=False)
    if result.returncode:
        raise OSError(f"nvdisasm could not read the kernel: {result.stderr.strip()}")
    return result.stdout


def parse(listing: str) -> list[Instruction]:
    """The instructions in a listing of nvdisasm's."""
    labels = {name: int(address, 16) for name, address in _LABEL.findall(listing)}
    lines = _INSTRUCTION.findall(listing)
    return [_instruction(int(address, 16), text, labels) for address, text in lines]


def main_loop(instructions: Sequence[Instruction]) -> list[Instruction]:
    """The innermost loop with the most arithmetic; empty if no loop has any.

    A loop with no arithmetic, such as a wait on a barrier, is just a part of the one around it.
    So is a fallback's loop inside one on the tensor cores, and the branch that has it is left out.
    """
    loops = [loop for loop in _loops(instructions) if _arithmetic(loop)]
    best = [loop for loop in loops if _has_mma(loop)] or loops
    main = max(_innermost(best), key=_arithmetic, default=[])
    fallbacks = [loop for loop in loops if _encloses(main, loop)]
    skipped = (span for span in _skipped(main) if any(_encloses(span, each) for each in fallbacks))
    cold = {each.address for span in skipped if not _has_mma(span) for each in span}
    return [each for each in main if each.address not in cold]


def longest_loop(instructions: Sequence[Instruction]) -> list[Instruction]:
    """The longest innermost loop, whatever it does; empty if there is none."""
    return max(_innermost([*_loops(instructions)]), key=len, default=[])


def instruction_mix(instructions: Sequence[Instruction]) -> Counter[str]:
    """How often each opcode occurs, whatever its modifiers."""
    return Counter(instruction.opcode for instruction in instructions)


def bank_conflicts(instructions: Sequence[Instruction]) -> list[Instruction]:
    """The FFMAs that read two distinct registers from one bank.

    An operand comes from the reuse cache instead of its bank if the last instruction to read
    that bank in its slot had the same register there, marked `.reuse`.
    """
    found = []
    kept: dict[tuple[int, int], int | None] = {}
    for instruction in instructions:
        read = set()
        for slot, register, reuse in _register_sources(instruction):
            if kept.get(entry := (slot, register % _BANKS)) != register:
                read.add(register)
            kept[entry] = register if reuse else None
        if instruction.opcode == "FFMA" and len({each % _BANKS for each in read}) < len(read):
            found.append(instruction)
    return found


def _instruction(address: int, text: str, labels: dict[str, int]) -> Instruction:
    predicate, operation, rest = _PARTS.findall(text)[0]
    opcode, *modifiers = operation.split(".")
    operands = tuple(operand.strip() for operand in rest.split(",")) if rest else ()
    target = labels.get(use[1]) if (use := _LABEL_USE.search(rest)) else None
    return Instruction(address, predicate or None, opcode, tuple(modifiers), operands, text, target)


def _nvdisasm() -> str:
    if path := find_tool("nvdisasm"):
        return path
    raise FileNotFoundError(
        "reading machine code needs nvdisasm: install the package nvidia-cuda-nvdisasm, "
        "or put the CUDA toolkit's on the PATH"
    )


def _loops(instructions: Sequence[Instruction]) -> Iterator[list[Instruction]]:
    position = {instruction.address: index for index, instruction in enumerate(instructions)}
    for end, branch in enumerate(instructions):
        if branch.opcode == "BRA" and branch.target is not None:
            body = list(instructions[position.get(branch.target, end + 1) : end + 1])
            if body and _runs_through(body):
                yield body


def _skipped(loop: Sequence[Instruction]) -> Iterator[list[Instruction]]:
    """What each branch within the loop jumps over."""
    for branch in loop:
        if branch.opcode == "BRA" and branch.address < (branch.target or 0) <= loop[-1].address:
            span = [each for each in loop if branch.address < each.address < (branch.target or 0)]
            yield from [span] * bool(span)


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


def _innermost(loops: Sequence[list[Instruction]]) -> list[list[Instruction]]:
    return [loop for loop in loops if not any(_encloses(loop, other) for other in loops)]


def _encloses(outer: Sequence[Instruction], inner: Sequence[Instruction]) -> bool:
    within = outer[0].address <= inner[0].address and inner[-1].address <= outer[-1].address
    return within and len(inner) < len(outer)


def _has_mma(instructions: Sequence[Instruction]) -> bool:
    return any(instruction.opcode.endswith("MMA") for instruction in instructions)


def _arithmetic(instructions: Sequence[Instruction]) -> int:
    """ptxas also loads constants with `HFMA2`, as zero times zero plus the constant."""
    real = (each for each in instructions if each.operands[1:3] != ("-RZ", "RZ"))
    return sum(_MULTIPLY_ADDS.get(instruction.opcode, 0) for instruction in real)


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
