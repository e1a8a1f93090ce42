"""FP16x3: float32 as pairs of float16 (see `fp16x3_split.cu` and `guard.cuh` in the templates)."""

from dataclasses import dataclass, replace
from typing import ClassVar

from convkern.arch.features import WARP
from convkern.ir.contraction import Axes, Contraction, Operand
from convkern.ir.dim import Dim, ceil_div, is_static
from convkern.ir.dtype import DType
from convkern.ir.program import Launch, Program
from convkern.kernels.addressing import Walk
from convkern.kernels.prepass.source import Source

BLOCK = 32
"""The channels whose high halves, and then low halves, make 128 bytes."""
PRODUCTS = ((2, 0), (3, 1), (0, 2), (1, 3), (0, 0), (1, 1))
"""The pairs of 32-byte slices of A's block and B's that are multiplied, small terms first."""
FLAG = "guard"
"""The buffer in which a guard raises its flag, so that the SIMT fallback runs."""

SALTS = {"a": 0xB5297A4D, "b": 0x68E31DA4}
"""The dither's salts, which keep the roundings of the two operands independent."""
GROUP = 8
HELD_GROUPS = 4
"""The most groups that a thread keeps in registers while its set's scale is found."""
SCALE_BYTES = 8


@dataclass(frozen=True)
class Scales:
    """Where a mainloop finds the scale of each pixel of A, and of each column of B."""

    contraction: Contraction
    a: Operand
    b: Operand

    template: ClassVar[str] = "emulation/guard.cuh"

    @property
    def arrays(self) -> dict[str, str]:
        return {"scales_a": self.a.name, "scales_b": self.b.name, "flag": FLAG}

    @property
    def taps(self) -> Dim:
        return self.contraction.count(self.contraction.k_axes[:-1])

    def batch(self, role: str) -> Walk:
        return Walk.over_batch(getattr(self, role).forms, self.contraction)

    @property
    def row(self) -> Walk:
        return Walk.over(self.a.forms, self.contraction.sizes, self.contraction.m_axes)

    def runs(self, order: Axes, blocks: int) -> Walk:
        """The walk over the runs of a mainloop that takes K's axes in `order`, `blocks` a run."""
        sizes, channel = self.contraction.sizes, self.contraction.k_axes[-1]
        counts = {**sizes, channel: sizes[channel] // (2 * BLOCK * blocks)}
        return Walk.over(self.a.forms, counts, order)


def blocks_in_a_run(channels: Dim) -> int:
    """How many blocks a tensor core may sum before its rounding toward zero shows."""
    blocks = ceil_div(channels, BLOCK)
    return int(blocks) if blocks <= 3 else 2


def split(c: Contraction) -> tuple[Program, Scales]:
    """The pre-passes, and their scales, in whose contraction the innermost K axis counts halves."""
    channel = c.k_axes[-1]
    multiple = BLOCK * blocks_in_a_run(c.sizes[channel])
    a, b = (Source.of(c, role, (channel,), GROUP, multiple) for role in "ab")
    taps = c.count(c.k_axes[:-1])
    program = _prepass(b, taps, salt=SALTS["b"]) + _prepass(a.at_any_size(), 1, salt=SALTS["a"])

    def halves(source: Source, operand: Operand) -> Operand:
        copy = source.copy_of(operand, f"split {operand.name}", 2 * source.pitch)
        return replace(copy, dtype=DType.FLOAT16)

    def scales(source: Source, operand: Operand) -> Operand:
        return replace(source, column_axes=()).copy_of(operand, f"scales of {operand.name}", 1)

    filters = replace(b, line_axes=tuple(axis for axis in b.line_axes if axis not in c.k_axes))
    halved = replace(c, a=halves(a, c.a), b=halves(b, c.b), sizes={**c.sizes, channel: 2 * a.pitch})
    return program, Scales(halved, scales(a, c.a), scales(filters, c.b))


def _prepass(source: Source, taps: Dim, salt: int) -> Program:
    """The pre-pass of one operand. Each `taps` consecutive lines are a set, and share a scale."""
    name, source = source.operand.name, source.merged()
    items = taps * source.groups
    lanes = 8 if source.transposes and int(taps) == 1 else 1
    workers = _workers(int(items), lanes)
    threads = max(256, lanes * workers)
    passes = ceil_div(items, workers)
    held = passes if is_static(passes) and passes <= HELD_GROUPS else 0
    sets = source.lines // taps
    launch = Launch(
        "emulation/fp16x3_split.cu",
        dict(source=source, taps=taps, lanes=lanes, workers=workers, held=held, salt=salt),
        {"source": name, "target": f"split {name}", "scales": f"scales of {name}", "flag": FLAG},
        blocks=ceil_div(sets * workers, threads),
        threads=threads,
        shared_bytes=4 * threads * (lanes * workers > WARP),
        wide=source.wide,
        pdl=True,
        summation=(taps, lanes, workers, taps > 1 and source.transposes),
    )
    buffers = {
        f"split {name}": source.lines * source.pitch * 4,
        f"scales of {name}": sets * SCALE_BYTES,
        FLAG: 4,
    }
    return Program((launch,), buffers)


def _workers(items: int, lanes: int) -> int:
    """The threads of a set: at least the four that write a block, and enough to hold it all."""
    workers = BLOCK // GROUP
    while workers * HELD_GROUPS < items and workers * lanes < 1024:
        workers *= 2
    return workers
