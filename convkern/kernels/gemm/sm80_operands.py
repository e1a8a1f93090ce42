"""How the operands of the mma.sync mainloop reach shared memory, whatever the tile.

cp.async takes them straight there, so an operand that has no vectors is packed first. One
float64 is enough for a copy, so those operands are read as they lie, but for filters.
"""

from dataclasses import replace

from convkern.ir.contraction import Contraction
from convkern.ir.dim import as_static, round_up
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import distance, vector_length
from convkern.kernels.cost import remembered
from convkern.kernels.gemm import tensor_op
from convkern.kernels.gemm.tensor_op import SLICE_BYTES, Operands
from convkern.kernels.load.cp_async import KMajorLoad, MnMajorLoad, PixelLoad
from convkern.kernels.load.k_tiling import KTiling
from convkern.kernels.prepass.pack import pack

SHORTEST_COPY_BYTES = 8
NEAR = 4
"""Up to this distance, neighbours along K lie together, as a strided layer's pixels do."""


def load_type(operands: Operands, role: str) -> type[KMajorLoad | MnMajorLoad]:
    c = operands.contraction
    along_mn, along_k = _distances(c, role)
    if operands.is_3xtf32:
        return MnMajorLoad if along_mn == 1 and along_k > NEAR else PixelLoad
    if c.a.dtype is DType.FLOAT64:
        if along_k > max(along_mn, NEAR):
            return MnMajorLoad
        return PixelLoad if c.is_wgrad else KMajorLoad
    return MnMajorLoad if c.is_wgrad or _is_mn_major(c, role) else KMajorLoad


@remembered
def k_tiling_of(problem: GemmProblem, math: str, width: int) -> KTiling:
    """The best k-tiles of up to `width` bytes."""
    c = operands_of(problem, math).contraction
    itemsize = c.a.dtype.itemsize
    if math == "3xtf32" or (math == "fp64" and c.is_wgrad):
        return KTiling.along_memory(c, width // itemsize)
    if c.is_wgrad:
        return KTiling.of_pixels(c, width // itemsize)
    tile_ks = [n // itemsize for n in range(SLICE_BYTES, width + 1, SLICE_BYTES)]
    return KTiling.choose_exactly(c, tile_ks, VECTOR_BYTES // itemsize // 2)


@remembered
def operands_of(problem: GemmProblem, math: str) -> Operands:
    stated, c = problem.implicit_gemm, problem.contraction
    if math == "3xtf32":
        return Operands(c, is_3xtf32=True)
    if math == "fp64":
        return Operands(c) if stated.is_wgrad else _fp64_operands(tensor_op.plain_form(problem))
    if stated.is_wgrad and (stated.slides or _has_vectors(stated)):
        return _wgrad_operands(stated)
    if _has_vectors(c):
        return Operands(c)
    c = tensor_op.plain_form(problem)
    operands, k_major = Operands(c), [role for role in "ba" if not _is_mn_major(c, role)]
    for role in k_major:
        operands = _in_vectors(operands, role, c)
    if len(k_major) < 2:  # Simplifying would put the K axes in the order of `b`.
        return operands
    return replace(operands, contraction=operands.contraction.simplified())


def _fp64_operands(c: Contraction) -> Operands:
    """Channels-first filters are packed, as one tap of theirs is contiguous in neither N nor K."""
    if min(_distances(c, "b")) <= 1:
        return Operands(c)
    prepass, packed = pack(c, "b", (c.channel("b"),))
    return Operands(packed, prepass)


def _distances(c: Contraction, role: str) -> tuple[int, int]:
    """How far apart an operand's neighbours lie along M or N, and along K."""
    operand, mn_axes = c.side(role)
    return distance(operand, mn_axes[-1]), distance(operand, c.k_axes[-1])


def _wgrad_operands(c: Contraction) -> Operands:
    """A wgrad's channels are in M and N, so those that packing adds are computed but not stored."""
    operands = _in_vectors(_in_vectors(Operands(c), "b", c), "a", c)
    channel = c.channel("a")
    unfolded = c.padded(channel, operands.contraction.sizes[channel])
    is_few = c.sizes[channel] * c.a.dtype.itemsize < VECTOR_BYTES
    return replace(operands, unfolded=unfolded, has_few_channels=is_few)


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


def _is_mn_major(c: Contraction, role: str) -> bool:
    """Whether an operand has whole vectors in M or N, and its K needs no padding."""
    (operand, mn_axes), vector = c.side(role), VECTOR_BYTES // c.a.dtype.itemsize
    whole = not c.sizes[c.k_axes[-1]] % vector
    return whole and vector_length(operand, as_static(c.sizes), mn_axes[-1], vector) == vector


def _has_vectors(c: Contraction) -> bool:
    return min(_copy_bytes(c, role) for role in "ab") >= SHORTEST_COPY_BYTES


def _copy_bytes(c: Contraction, role: str) -> int:
    operand, _ = c.side(role)
    length = vector_length(operand, as_static(c.sizes), c.channel(role), VECTOR_BYTES)
    return length * operand.dtype.itemsize
