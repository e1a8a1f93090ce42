"""Edits to the machine code of a main loop, which change its timing and spoil its results.

An instruction is 128 bits, of which the top ones tell the scheduler what it waits for and signals.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from convkern.jit.compiler import Cubin
from convkern.jit.sass import Instruction, bank_conflicts, disassemble, main_loop

INSTRUCTION_BYTES = 16
OPERANDS = ((24, 122), (32, 123), (64, 124))
"""Of an FFMA: where each register's number is, and its flag for reuse."""
ZERO_REGISTER = 0xFF
NOP = 0x7918
CONTROL = (1 << 122) - (1 << 105)
"""The stall count, the barriers that are set, and those that are waited for."""
NO_BARRIER_SET = 0x3F << 110
WAITING = {"LDS", "LDGSTS", "LDGDEPBAR", "DEPBAR", "BAR"}

Edit = Callable[[int], int]


def without_conflicts(cubin: Cubin) -> Cubin:
    """An FFMA with a conflict reads zero in place of each register that it does not keep."""

    def edit(bits: int) -> int:
        for number, reuse in OPERANDS:
            bits |= 0 if bits >> reuse & 1 else ZERO_REGISTER << number
        return bits

    return _edited(cubin, bank_conflicts(main_loop(disassemble(cubin))), edit)


def without_waits(cubin: Cubin) -> Cubin:
    """Loads, copies and barriers keep their issue slots, but do nothing."""
    waiting = [each for each in main_loop(disassemble(cubin)) if each.opcode in WAITING]
    return _edited(cubin, waiting, lambda bits: bits & CONTROL | NO_BARRIER_SET | NOP)


def _edited(cubin: Cubin, instructions: Sequence[Instruction], edit: Edit) -> Cubin:
    image = bytearray(cubin.image)
    (code,) = (start for name, start in _sections(cubin.image) if name.startswith(b".text."))
    for instruction in instructions:
        place = slice(first := code + instruction.address, first + INSTRUCTION_BYTES)
        image[place] = edit(int.from_bytes(image[place], "little")).to_bytes(
            INSTRUCTION_BYTES, "little"
        )
    return replace(cubin, image=bytes(image))


def _sections(elf: bytes) -> Iterator[tuple[bytes, int]]:
    """The name and the start of each."""
    table, size, count, names = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQ", elf, table + i * size) for i in range(count)]
    for name, start in headers:
        first = headers[names][1] + name
        yield elf[first : elf.index(0, first)], start
