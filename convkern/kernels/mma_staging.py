"""How the portable core's operands reach shared memory, whatever the tile.

Copies go straight there, so an operand that has no vectors is packed first.
"""

from dataclasses import dataclass, replace

from convkern.kernels import split_channels, tensor_cores
from convkern.kernels.addressing import vector_length
from convkern.kernels.algorithm import remembered
from convkern.kernels.gather import DepthInput, PixelInput, RowInput
from convkern.kernels.pack import pack
from convkern.kernels.stepping import Stepping, distance
from convkern.kernels.tensor_cores import SLICE_BYTES, Operands
from convkern.problems import Problem
from convkern.problems.contraction import Contraction
from convkern.problems.sizes import as_they_are, round_up
from convkern.problems.target import Target
from convkern.problems.tensor import VECTOR_BYTES

SHORTEST_COPY_BYTES = 8


@dataclass(frozen=True)
class Staging:
    operands: Operands
    stepping: Stepping

    def input(self, role: str) -> type[DepthInput | RowInput]:
        c = self.operands.contraction
        if self.operands.triple:
            operand, rows = c.side(role)
            across = distance(operand, rows[-1]) == 1 and distance(operand, c.depth[-1]) > 4
            return RowInput if across else PixelInput
        return RowInput if c.sums_pixels or _goes_across(c, role) else DepthInput


@remembered
def staging(problem: Problem, target: Target, math: str, width: int) -> Staging:
    """For steps of up to `width` bytes of depth."""
    operands = operands_of(problem, target, math)
    c = operands.contraction
    itemsize = c.a.dtype.itemsize
    if math == "triple":
        return Staging(operands, Stepping.along_memory(c, width // itemsize))
    if c.sums_pixels:
        return Staging(operands, Stepping.of_pixels(c, width // itemsize))
    if math == "split":
        box = dict.fromkeys(c.depth, 1) | {c.depth[-1]: width // itemsize}
        return Staging(operands, Stepping(c, box))
    depths = [n // itemsize for n in range(SLICE_BYTES, width + 1, SLICE_BYTES)]
    return Staging(operands, Stepping.choose_exactly(c, depths, VECTOR_BYTES // itemsize // 2))


@remembered
def operands_of(problem: Problem, target: Target, math: str) -> Operands:
    stated, c = problem.statement, problem.contraction
    if math == "triple":
        return Operands(c, triple=True)
    if math == "split":
        operands = tensor_cores.split_operands(problem, target)
        if stated.sums_pixels:
            return replace(operands, contraction=split_channels.in_planes(operands.contraction))
        return operands
    if stated.sums_pixels and (stated.slides or _has_vectors(stated)):
        return _of_a_weight_gradient(stated)
    if _has_vectors(c):
        return Operands(c)
    c = tensor_cores.plain_form(problem)
    operands, along = Operands(c), [role for role in "ba" if not _goes_across(c, role)]
    for role in along:
        operands = _in_vectors(operands, role, c)
    if len(along) < 2:  # Simplifying would put the depth axes in the order of `b`.
        return operands
    return replace(operands, contraction=operands.contraction.simplified())


def _of_a_weight_gradient(c: Contraction) -> Operands:
    """The channels are among the rows, so those that a pre-pass adds are summed but not stored."""
    operands = _in_vectors(_in_vectors(Operands(c), "b", c), "a", c)
    channel = c.channel("a")
    return replace(operands, unfolded=c.padded(channel, operands.contraction.sizes[channel]))


def _in_vectors(operands: Operands, role: str, original: Contraction) -> Operands:
    """Channels that fill no whole vector are padded with zeros."""
    channel, itemsize = original.channel(role), original.a.dtype.itemsize
    size = original.sizes[channel]
    few = size * itemsize <= SHORTEST_COPY_BYTES
    line_bytes = SHORTEST_COPY_BYTES if few else VECTOR_BYTES
    if _copy_bytes(original, role) >= line_bytes:
        return operands
    prepass, packed = pack(original, role, (channel,), line_bytes)
    c = operands.contraction.with_operand(role, packed.side(role)[0])
    sizes = {**c.sizes, channel: round_up(size, line_bytes // itemsize)}
    return Operands(replace(c, sizes=sizes), operands.prepasses + prepass)


def _goes_across(c: Contraction, role: str) -> bool:
    """Whether whole vectors lie along an operand's rows, and its depth needs no padding."""
    (operand, rows), vector = c.side(role), VECTOR_BYTES // c.a.dtype.itemsize
    whole = c.sizes[c.depth[-1]] % vector == 0
    return whole and vector_length(operand, as_they_are(c.sizes), rows[-1], vector) == vector


def _has_vectors(c: Contraction) -> bool:
    return min(_copy_bytes(c, role) for role in "ab") >= SHORTEST_COPY_BYTES


def _copy_bytes(c: Contraction, role: str) -> int:
    operand, _ = c.side(role)
    length = vector_length(operand, as_they_are(c.sizes), c.channel(role), VECTOR_BYTES)
    return length * operand.dtype.itemsize
