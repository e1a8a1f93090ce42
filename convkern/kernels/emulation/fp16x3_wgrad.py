"""FP16x3 for wgrad (see `templates/emulation/fp16x3_split_wgrad.cu`)."""

from dataclasses import dataclass, replace
from typing import ClassVar

from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.contraction import Contraction, Linear, Operand
from convkern.ir.dim import Dim, ceil_div, round_up
from convkern.ir.dtype import DType
from convkern.ir.program import Launch, Program
from convkern.kernels import reduce
from convkern.kernels.addressing import Walk, element_walks, needs_64_bits
from convkern.kernels.emulation.fp16x3 import FLAG, GROUP, SALTS
from convkern.kernels.epilogue import Output
from convkern.kernels.load.tma_layout import CHUNK
from convkern.kernels.prepass.source import WINDOW_AXES, Source

THREADS = 256
SIDE = 64
"""The side of the square tile of the output that one block of the guard checks."""
GUARD_RESIDENT = 2
PLANE = "plane"


@dataclass(frozen=True)
class ChannelScales:
    """Where a kernel finds the norms of the channel behind each index of M and of N."""

    contraction: Contraction
    """The GEMM as the kernel goes through it, whose M may be padded with further channels."""
    stated: Contraction
    """The GEMM of the float32 operands."""

    template: ClassVar[str] = "emulation/unscale.cuh"
    arrays: ClassVar[dict[str, str]] = {"norms_a": "norms of a", "norms_b": "norms of b"}

    @property
    def channels(self) -> Dim:
        return self.stated.sizes[self.stated.m_axes[-1]]

    @property
    def walks(self) -> dict[str, Walk]:
        c, outermost = self.contraction, self.contraction.m_axes[0]
        firsts = [Linear({"g": n}) for n in (self.channels, c.n)]
        # A walk skips an axis of size 1, and indices past the end of M would count as channels.
        sizes = {**c.sizes, outermost: max(c.sizes[outermost], 2)}
        row = Walk.over([Linear({self.stated.m_axes[-1]: 1})], sizes, c.m_axes)
        return {"batch": Walk.over_batch(firsts, c), "row": row}


def split(c: Contraction, target: Target) -> tuple[Program, Contraction, ChannelScales]:
    """The pre-passes, and the contraction of the copies, whose channels count halves."""
    program, halved = Program(), c
    for role, pixels in (("a", (c.k_axes[0], *WINDOW_AXES)), ("b", c.k_axes)):
        (operand, _), channel = c.side(role), c.channel(role)
        source = Source.of(c, role, (channel,), GROUP, CHUNK, whole_batch=True)
        program += _norms(Source.of(c, role, pixels, GROUP, GROUP, whole_batch=True), role, target)
        program += _prepass(source, role, source.lines // c.count(c.batch), target)
        copy = source.copy_of(operand, f"split {role}", 2 * source.pitch)
        halved = halved.with_operand(role, replace(copy, dtype=DType.FLOAT16))
        halved = replace(halved, sizes={**halved.sizes, channel: 2 * source.pitch})

    channel = c.m_axes[-1]
    padded = replace(halved, sizes=c.sizes).padded(channel, round_up(c.sizes[channel], CHUNK))
    return program, halved, ChannelScales(padded, c)


def in_planes(halved: Contraction) -> Contraction:
    """The contraction with the choice of the high or the low half as its outermost K axis."""
    c = replace(halved, sizes={**halved.sizes, PLANE: 2}, k_axes=(PLANE, *halved.k_axes))
    for role in "ab":
        operand, (*outer, channel) = c.side(role)
        chunk, offset = f"chunk of {channel}", operand.offset
        sizes = {**c.sizes, chunk: c.sizes[channel] // (2 * CHUNK), channel: CHUNK}
        offset = replace(offset, steps={**offset.steps, chunk: 2 * CHUNK, PLANE: CHUNK})
        axes = (*outer, chunk, channel)
        c = replace(c, m_axes=axes) if role == "a" else replace(c, n_axes=axes)
        c = replace(c.with_operand(role, replace(operand, offset=offset)), sizes=sizes)
    return c


def guard(stated: Contraction, target: Target) -> Program:
    """The launch that checks the output after any split-K reduction. It reads M in memory order."""
    m_axes = sorted(stated.m_axes, key=lambda axis: -abs(int(stated.out.offset[axis])))
    c = replace(stated, m_axes=tuple(m_axes))
    scales = ChannelScales(c, stated)
    tallies = {f"tallies_{role}": f"tallies of {role}" for role in "ab"}
    operands = {"a": c.a, "b": c.b}
    walks = {role: element_walks(operand, c) for role, operand in operands.items()}
    tiles = c.count(c.batch) * ceil_div(c.m, SIDE) * ceil_div(c.n, SIDE)
    splits = max(GUARD_RESIDENT * target.multiprocessors // tiles, 1)
    launch = Launch(
        "emulation/guard_wgrad.cu",
        dict(output=Output(c), scales=scales, side=SIDE, resident=GUARD_RESIDENT)
        | dict(operands=operands, walks=walks, k=c.k, splits=splits),
        dict(a=c.a.name, b=c.b.name, out=c.out.name, flag=FLAG) | scales.arrays | tallies,
        blocks=tiles * splits,
        threads=THREADS,
        shared_bytes=SIDE * (SIDE + 1) * (8 + 2) + 2 * SIDE * 8,
        wide=needs_64_bits(c),
        pdl=True,
    )
    return Program((launch,))


def _norms(source: Source, role: str, target: Target) -> Program:
    """The reduction that finds each channel's norms, as one double, and zeroes its tally."""
    channel, name = source.line_axes[-1], f"norms of {role}"
    norms = Operand(name, DType.FLOAT64, Linear({"g": source.sizes[channel], channel: 1}))
    tallies = f"tallies of {role}"
    buffers = {name: source.lines * norms.dtype.itemsize, tallies: source.lines * 4}
    to = reduce.Destination.of(norms, source.sizes, source.line_axes)._replace(tallies=tallies)
    return reduce.reduce(source, to, norms.dtype, target) + Program(buffers=buffers)


def _prepass(source: Source, role: str, pixels: Dim, target: Target) -> Program:
    source, name = source.merged(), f"split {role}"
    resident = occupancy(target, THREADS, registers=32).blocks
    lanes = 8 if source.transposes else 1
    launch = Launch(
        "emulation/fp16x3_split_wgrad.cu",
        dict(source=source, lanes=lanes, pixels=pixels, salt=SALTS[role], resident=resident),
        {"source": source.operand.name, "norms": f"norms of {role}", "target": name, "flag": FLAG}
        | {"tallies": f"tallies of {role}"},
        blocks=ceil_div(round_up(source.lines, lanes) * source.groups, THREADS),
        threads=THREADS,
        wide=source.wide,
        pdl=True,
    )
    return Program((launch,), {name: source.lines * source.pitch * 4, FLAG: 4})
