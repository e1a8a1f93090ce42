"""The pre-passes that make a problem's operands fit TMA."""

from dataclasses import replace

from convkern.ir.contraction import Contraction, merge_axes
from convkern.ir.dim import round_up
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels.cost import remembered
from convkern.kernels.gemm import tensor_op
from convkern.kernels.gemm.tensor_op import Operands
from convkern.kernels.load.tma_layout import CHUNK, TmaLayout
from convkern.kernels.prepass.fold import can_fold, fold, unfolded
from convkern.kernels.prepass.pack import pack


@remembered
def operands_of(problem: GemmProblem, math: str) -> Operands:
    """The operands, each packed if TMA cannot read it as it lies."""
    c, stated = tensor_op.plain_form(problem), problem.implicit_gemm
    if _needs_im2col(c, stated) and (math == "16bit" or not stated.is_wgrad):
        c = stated
    if can_fold(c) and _windows_are_disjoint(problem):
        c = replace(problem.contraction, is_wgrad=False)
    operands = Operands(c)
    if can_fold(c):
        prepasses, folded = fold(c)
        stored = unfolded(c, folded) if c.is_wgrad else None
        operands = Operands(folded, prepasses, stored, has_few_channels=True)
    elif len(c.k_axes) > 1 and not c.a.bounds and not all(TmaLayout.of(c, r) for r in "ab"):
        operands = _with_one_k_axis(c)
    for role in "ba":
        layout = TmaLayout.of(operands.contraction, role)
        if not layout or (role == "b" and _is_mostly_padding(layout, operands.contraction)):
            prepass, c = pack(operands.contraction, role, (operands.contraction.channel(role),))
            operands = replace(operands, contraction=c, prepasses=operands.prepasses + prepass)
    return operands


def _needs_im2col(c: Contraction, stated: Contraction) -> bool:
    """Whether only im2col mode goes from one axis of pixels to the next with no padding."""
    in_boxes = len(c.k_axes if stated.is_wgrad else c.m_axes) == 1
    if not (in_boxes or stated.is_wgrad) and (layout := TmaLayout.of(c, "a")):
        in_boxes = not layout.padded
    return not in_boxes and bool(stated.a.bounds and TmaLayout.of(stated, "a"))


def _windows_are_disjoint(problem: GemmProblem) -> bool:
    """Whether the windows neither overlap nor reach into padding, and so are a plain matrix."""
    c = problem.contraction
    return not c.a.bounds and c.count(c.batch + c.m_axes + c.k_axes) <= problem.inputs[0].size


def _with_one_k_axis(c: Contraction) -> Operands:
    """Patches that do not overlap, copied into a plain matrix with no needless transpose."""
    prepasses = Program()
    for role in "ba":
        operand, mn_axes = c.side(role)
        if len(merge_axes(c.k_axes, dict(c.sizes), [operand.offset])) > 1:
            mn_major = operand.dtype.is_half and int(operand.offset[mn_axes[-1]]) == 1
            prepass, c = pack(c, role, mn_axes if mn_major else c.k_axes)
            prepasses += prepass
    sizes = dict(c.sizes)
    k_axes = merge_axes(c.k_axes, sizes, [c.a.offset, c.b.offset]) or c.k_axes[-1:]
    sizes = {axis: sizes[axis] for axis in c.batch + c.m_axes + c.n_axes + k_axes}
    return Operands(replace(c, sizes=sizes, k_axes=k_axes), prepasses)


def _is_mostly_padding(layout: TmaLayout, c: Contraction) -> bool:
    """Whether an MN-major B wastes much of its whole chunks. Once packed, it fits any tile."""
    n = int(c.n)
    small = 16 * n <= c.m and not c.is_wgrad
    return layout.mn_major and small and round_up(n, CHUNK) > 1.4 * n
