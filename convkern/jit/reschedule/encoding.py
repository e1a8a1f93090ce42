"""The bits of an sm_90 instruction. nvdisasm takes longer to read them than the whole pass may.

An instruction is 128 bits. The low 9 are its opcode, and the next 3 its form, which tells which
operands are registers. The top ones are its control code, as the hardware checks no dependencies.
"""

import functools
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

INSTRUCTION_BYTES = 16
RZ = 255
REGISTERS = RZ + 4
"""Enough numbers for the widest operand that can be encoded."""
BANKS = 2
LONGEST_STALL = 15
"""In cycles. No instruction of fixed latency that is known here takes longer."""
LONGEST_WITHOUT_YIELD = 11
"""A longer stall has no encoding but with the flag, and the flag has none with a reuse flag."""
PRODUCT_LATENCY = 6
HANDOVER = 2
"""The cycles before a scoreboard starts to count, and before an asynchronous instruction may
overwrite what an ordinary one reads."""
NO_SCOREBOARD = 7
COPY_GROUPS = 0
"""The scoreboard that counts the committed groups of `cp.async`."""
SCOREBOARDS = (1, 2, 3, 4, 5)
ALL_SCOREBOARDS = sum(1 << each for each in SCOREBOARDS)

FFMA, DEPBAR, BAR, BRA, EXIT, CALL, RET = 0x023, 0x11A, 0x11D, 0x147, 0x14D, 0x144, 0x150
LDC, LDS, LDGSTS, LDGDEPBAR, S2R, S2UR = 0x182, 0x184, 0x1AE, 0x1AF, 0x119, 0x1C3
WAITING = (BAR, DEPBAR, BRA)
"""Their stalls are their own, and not those of a result."""

_D, _A, _B, _C = 16, 24, 32, 64
_CONTROL = 105
_ALWAYS = 7
_SIZED = -1
"""In place of a width: as many registers as the access is long."""

# How many registers the result and each of the three sources take.
_ADDRESSING = {
    0x002: (1, 0, 1, 0),  # MOV
    0x00C: (0, 1, 1, 0),  # ISETP
    0x025: (2, 1, 1, 2),  # IMAD.WIDE
    LDC: (_SIZED, 1, 0, 0),
    S2R: (1, 0, 0, 0),
    **dict.fromkeys((0x007, 0x036, 0x048), (1, 1, 1, 0)),  # SEL, VIADD, VIMNMX
    # IADD3, LEA, LOP3, PRMT, SHF, IMAD, HFMA2.MMA (which loads constants) and VIADDMNMX:
    **dict.fromkeys((0x010, 0x011, 0x012, 0x016, 0x019, 0x024, 0x035, 0x046), (1, 1, 1, 1)),
    # These, and the uniform datapath's arithmetic, have no vector registers:
    **dict.fromkeys((0x01C, 0x118, LDGDEPBAR, S2UR), (0, 0, 0, 0)),  # PLOP3, NOP
    **dict.fromkeys((0x082, 0x087, 0x08C, 0x090, 0x091, 0x092, 0x096), (0, 0, 0, 0)),
    **dict.fromkeys((0x099, 0x09C, 0x0A4, 0x0A5, 0x0B9, 0x0BB), (0, 0, 0, 0)),
}
_WIDTHS = _ADDRESSING | {
    FFMA: (1, 1, 1, 1),
    LDS: (_SIZED, 1, 0, 0),
    0x181: (_SIZED, 2, 0, 0),  # LDG
    0x183: (_SIZED, 1, 0, 0),  # LDL
    0x186: (0, 2, _SIZED, 0),  # STG
    0x005: (1, 0, 0, 0),  # CS2R, which mostly clears the next register too
    0x00B: (0, 1, 1, 0),  # FSETP
    **dict.fromkeys((0x187, 0x188), (0, 1, _SIZED, 0)),  # STL, STS
    **dict.fromkeys((0x008, 0x009, 0x020, 0x021), (1, 1, 1, 0)),  # FSEL, FMNMX, FMUL, FADD
    **dict.fromkeys((DEPBAR, BRA, EXIT, 0x141, 0x145), (0, 0, 0, 0)),  # BSYNC, BSSY
}
_BLOCK_BARRIER = 0x10000 << 64 | 0x7B1D
_PLAIN_FFMA, _LDS_128, _PADDING = 0x7223, 0xC00 << 64 | 0x7984, 0x800 << 64 | 0xFFFFF984
_LDS_OFFSET = 0xFFFFFF << 40


class Kind(Enum):
    """What an instruction is to a mainloop."""

    PRODUCT = auto()
    """An FFMA of three registers."""
    LOAD = auto()
    """An LDS.128."""
    FENCE = auto()
    """What no load may pass: a copy, the padding before it, a wait for copies or the barrier."""
    ADDRESSING = auto()
    BRANCH = auto()
    UNKNOWN = auto()


class Control(NamedTuple):
    stall: int = 1
    """The cycles until the warp's next instruction."""
    yields: bool = False
    write_scoreboard: int = NO_SCOREBOARD
    """It counts until the result is there."""
    read_scoreboard: int = NO_SCOREBOARD
    """It counts until the sources have been read."""
    waits: int = 0
    """A mask of the scoreboards that must be at zero first."""
    reuse: int = 0
    """A mask of the sources that stay in the reuse cache."""

    def bits(self) -> int:
        scoreboards = self.write_scoreboard | self.read_scoreboard << 3 | self.waits << 6
        return (
            self.stall | (not self.yields) << 4 | scoreboards << 5 | self.reuse << 17
        ) << _CONTROL


class Operation(NamedTuple):
    bits: int
    kind: Kind
    skeleton: int
    """Its bits but for the vector registers and the control code."""
    fields: tuple[int, ...]
    """Where the number of each source's first register stands, and then the result's."""
    sources: tuple[range, ...]
    result: range

    @property
    def opcode(self) -> int:
        return self.bits & 0x1FF

    @property
    def control(self) -> Control:
        return _control(self.bits >> _CONTROL)

    @property
    def is_conditional(self) -> bool:
        """A branch or an exit may have a second condition, and ways to diverge."""
        if self.bits >> 12 & 15 != _ALWAYS:
            return True
        is_plain = self.bits >> 82 & 0x3FF == _ALWAYS << 5 and not self.bits >> 32 & 3
        return self.opcode in (BRA, EXIT) and not is_plain

    @property
    def places(self) -> list[int]:
        """Which of the three operand slots each source of an arithmetic instruction comes by."""
        return [(_A, _B, _C).index(field) for field in self.fields[: len(self.sources)]]

    @property
    def keeps_its_order(self) -> bool:
        """Products and loads may move. All else may touch predicates and uniform registers."""
        return self.kind not in (Kind.PRODUCT, Kind.LOAD)

    @property
    def is_asynchronous(self) -> bool:
        """Whether only a scoreboard tells when it is done with its registers."""
        return self.kind is Kind.LOAD or self.opcode in (LDC, LDGSTS, S2R, S2UR)

    @property
    def jump(self) -> int:
        """How many instructions a branch's or a call's target lies ahead of it."""
        words = self.bits >> 16 & 0xFF | (self.bits >> 34 & 2**48 - 1) << 8
        return 1 + (words - (words >> 55 << 56)) * 4 // INSTRUCTION_BYTES

    def overwrites(self, other: "Operation") -> bool:
        """Whether its result takes a register of the other's sources."""
        return any(register in self.result for source in other.sources for register in source)

    def encoded(self, registers: Iterable[int], control: Control) -> int:
        """The same operation on other registers, given in the order of `fields`."""
        numbers = (each << field for each, field in zip(registers, self.fields, strict=True))
        return self.skeleton | sum(numbers) | control.bits()

    def with_control(self, control: Control) -> int:
        return self.bits & (1 << _CONTROL) - 1 | control.bits()


def decode(bits: int) -> Operation:
    """An unknown opcode is taken to read four registers from every field, and to write none."""
    body = bits & (1 << _CONTROL) - 1
    layout, written = ((), 0) if body == _BLOCK_BARRIER else _layout(bits & 0xFFF, bits >> 73 & 7)
    skeleton, fields, sources, result = body, [], [], range(0)
    for field, width in layout:
        if (first := bits >> field & 0xFF) != RZ:
            skeleton ^= first << field
            fields.append(field)
            sources.append(range(first, first + width))
    if written and (first := bits >> _D & 0xFF) != RZ:
        skeleton ^= first << _D
        fields.append(_D)
        result = range(first, first + written)
    kind = _kind(skeleton, len(sources), bool(result))
    return Operation(bits, kind, skeleton, tuple(fields), tuple(sources), result)


@functools.cache
def _layout(opcode_and_form: int, size: int) -> tuple[tuple[tuple[int, int], ...], int]:
    """The field and the width of each source, and the width of the result."""
    form, opcode = divmod(opcode_and_form, 0x200)
    if opcode == LDGSTS:
        return ((_D, 1), (_A, 2)), 0
    if opcode not in _WIDTHS:
        return tuple((field, 4) for field in (_D, _A, _B, _C)), 0
    d, a, b, c = ({5: 2, 6: 4}.get(size, 1) if each == _SIZED else each for each in _WIDTHS[opcode])
    # Where the third source is no vector register, the second moves into its field.
    if form == 1 or opcode >= 0x180:
        rest = (_B, b), (_C, c)
    else:
        rest = (_B, 0), (_C, (b if c else 0) if form in (2, 3, 7) else c)
    return tuple((field, width) for field, width in ((_A, a), *rest) if width), d


def _kind(skeleton: int, sources: int, has_result: bool) -> Kind:
    opcode = skeleton & 0x1FF
    if skeleton == _PLAIN_FFMA and sources == 3:
        return Kind.PRODUCT
    if skeleton & ~_LDS_OFFSET == _LDS_128:
        return Kind.LOAD
    if skeleton in (_BLOCK_BARRIER, _PADDING) or opcode in (LDGSTS, DEPBAR):
        return Kind.FENCE
    if opcode in _ADDRESSING and (skeleton >> 12 & 15 == _ALWAYS or not has_result):
        return Kind.ADDRESSING
    return Kind.BRANCH if opcode == BRA else Kind.UNKNOWN


@functools.cache
def _control(code: int) -> Control:
    scoreboards = code >> 5 & 7, code >> 8 & 7, code >> 11 & 0x3F
    return Control(code & 15, not code >> 4 & 1, *scoreboards, code >> 17)
