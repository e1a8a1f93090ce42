"""The pre-pass that copies an operand into the order that a mainloop reads fastest."""

from dataclasses import replace

from convkern.ir.contraction import Axes, Contraction, Operand
from convkern.ir.dim import ceil_div, round_up
from convkern.ir.program import Launch, Program
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.prepass.source import Source

THREADS = 256


def pack(
    c: Contraction, role: str, columns: Axes, line_bytes: int = VECTOR_BYTES
) -> tuple[Program, Contraction]:
    """Makes an operand contiguous along `columns`, padded with zeros to whole `line_bytes`."""
    operand, _ = c.side(role)
    group = line_bytes // operand.dtype.itemsize
    program, copy = copied(Source.of(c, role, columns, group, group), operand)
    return program, c.with_operand(role, copy)


def copied(source: Source, operand: Operand) -> tuple[Program, Operand]:
    """The pre-pass that copies the source of an operand, and the operand within the copy."""
    merged = replace(source.merged(), most_lines=VECTOR_BYTES // operand.dtype.itemsize)
    lanes = _line_lanes(merged)
    patches = round_up(merged.lines // merged.line_vector, lanes) * merged.groups
    name = f"packed {operand.name}"
    launch = Launch(
        "prepass/pack.cu",
        {"source": merged, "lanes": lanes},
        {"source": operand.name, "target": name},
        blocks=ceil_div(patches, THREADS),
        threads=THREADS,
        wide=source.wide,
        pdl=True,
    )
    size = source.lines * source.pitch * operand.dtype.itemsize
    program = Program((launch,) if launch.blocks else (), {name: size})
    return program, source.copy_of(operand, name)


def _line_lanes(source: Source) -> int:
    """How many neighbouring threads take neighbouring lines."""
    if not source.transposes:
        return 1
    return 16 if source.line_vector * source.operand.dtype.itemsize < 4 else 8
