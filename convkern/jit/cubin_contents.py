"""The kernels in any cubin and what each needs, from the cubin alone, with no compiler's log."""

import re
import shutil
import subprocess
from itertools import takewhile
from math import prod
from typing import NamedTuple

from convkern.arch.features import KIB
from convkern.jit.sass import Instruction, listing_of, parse

_ARCHITECTURE = re.compile(r"(?:\.target\s+sm_|EF_CUDA_SM)(\d+)")
_SECTION = re.compile(r"^\s*\.section\s+([^,\s]+),.*", re.MULTILINE)
_WORD = re.compile(r"\.word\s+(0x\w+)")
_FIRST_TO_COUNT_RESERVED_SHARED = 90
"""From this architecture on, a linked kernel's shared memory starts with the system's KiB."""


class CompiledKernel(NamedTuple):
    name: str
    registers: int
    local_bytes: int
    """One thread's stack: its spills, and arrays that are indexed dynamically."""
    shared_bytes: int
    """The static shared memory of a block."""
    threads: int | None
    """The largest block, if the kernel has launch bounds."""
    instructions: list[Instruction]


class Contents(NamedTuple):
    capability: int
    is_linked: bool
    """Relocatable code is not, and lacks what the linker adds for its calls and shared arrays."""
    kernels: list[CompiledKernel]
    """In the order of their names."""


def contents(image: bytes) -> Contents:
    head, *parts = _SECTION.split(listing_of(image))
    if not (architecture := _ARCHITECTURE.search(head)):
        raise OSError("nvdisasm names no architecture for it")
    capability, sections = int(architecture[1]), dict(zip(parts[::2], parts[1::2], strict=True))
    is_linked = "ET_EXEC" in head
    reserved = KIB * (is_linked and capability >= _FIRST_TO_COUNT_RESERVED_SHARED)
    symbols = [
        name.removeprefix(".text.")
        for name, text in sections.items()
        if name.startswith(".text.") and "STO_CUDA_ENTRY" in text
    ]
    kernels = (_kernel(symbol, sections, reserved) for symbol in symbols)
    return Contents(capability, is_linked, sorted(kernels, key=lambda kernel: kernel.name))


def _kernel(symbol: str, sections: dict[str, str], reserved: int) -> CompiledKernel:
    def figure(kinds: str) -> int:
        records = _records(sections.get(".nv.info", ""), kinds)
        return max((_words(each)[0] for each in records if f"index@({symbol})" in each), default=0)

    if not (registers := figure("REGCOUNT")):
        raise OSError(f"it has no register count for {symbol}")
    shared = re.findall(r"\.zero\s+(\d+)", sections.get(f".nv.shared.{symbol}", ""))
    bounds = _records(sections.get(f".nv.info.{symbol}", ""), "MAX_THREADS|REQNTID")
    return CompiledKernel(
        name=_demangled(symbol),
        registers=registers,
        local_bytes=figure("FRAME_SIZE"),
        shared_bytes=max(sum(map(int, shared)) - reserved, 0),
        threads=prod(_words(bounds[0])) if bounds else None,
        instructions=_without_padding(parse(sections[f".text.{symbol}"])),
    )


def _without_padding(instructions: list[Instruction]) -> list[Instruction]:
    """A kernel ends in a branch to itself and some NOPs, which never run."""
    padding = takewhile(lambda i: i.opcode == "NOP" or i.target == i.address, instructions[::-1])
    return instructions[: len(instructions) - len([*padding])]


def _records(section: str, kinds: str) -> list[str]:
    """The attributes of an `.nv.info` section whose kind matches a pattern."""
    records = section.split("nvinfo : EIATTR_")
    return [record for record in records if re.match(rf"({kinds})\b", record)]


def _words(record: str) -> list[int]:
    return [int(word, 16) for word in _WORD.findall(record)]


def _demangled(symbol: str) -> str:
    """The name as C++ has it, where binutils is installed."""
    if not symbol.startswith("_Z") or not (tool := shutil.which("c++filt")):
        return symbol
    result = subprocess.run([tool, symbol], capture_output=True, text=True, check=False)
    return result.stdout.strip().removeprefix("void ") or symbol
