"""A cubin's instructions, read through nvdisasm."""

import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from convkern.jit.compiler import Cubin

_INSTRUCTION = re.compile(r"^\s*/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", re.MULTILINE)
_PARTS = re.compile(r"(?:@(\S+)\s+)?(\S+)\s*(.*)")
_LABEL = re.compile(r"^(\S+):(?=(?:\s+\S+:)*\s+/\*([0-9a-f]{4,})\*/)", re.MULTILINE)
_LABEL_USE = re.compile(r"`\((\S+)\)")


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
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin.image)
        command = [_nvdisasm(), "--print-code", str(path)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise OSError(f"nvdisasm could not read the kernel: {result.stderr.strip()}")
    return parse(result.stdout)


def parse(listing: str) -> list[Instruction]:
    """The instructions in a listing of nvdisasm's."""
    labels = {name: int(address, 16) for name, address in _LABEL.findall(listing)}
    lines = _INSTRUCTION.findall(listing)
    return [_instruction(int(address, 16), text, labels) for address, text in lines]


def _instruction(address: int, text: str, labels: dict[str, int]) -> Instruction:
    predicate, operation, rest = _PARTS.findall(text)[0]
    opcode, *modifiers = operation.split(".")
    operands = tuple(operand.strip() for operand in rest.split(",")) if rest else ()
    target = labels.get(use[1]) if (use := _LABEL_USE.search(rest)) else None
    return Instruction(address, predicate or None, opcode, tuple(modifiers), operands, text, target)


def _nvdisasm() -> str:
    path: str | None = None
    with suppress(ImportError):
        from cuda.pathfinder import find_nvidia_binary_utility

        path = find_nvidia_binary_utility("nvdisasm")
    if path := path or shutil.which("nvdisasm"):
        return path
    raise FileNotFoundError(
        "reading machine code needs nvdisasm: install the package nvidia-cuda-nvdisasm, "
        "or put the CUDA toolkit's on the PATH"
    )
