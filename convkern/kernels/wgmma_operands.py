"""The pre-passes that make a problem's operands fit Hopper's copy engine."""

from dataclasses import replace

from convkern.kernels import tensor_cores
from convkern.kernels.algorithm import remembered
from convkern.kernels.fold import can_fold, fold, unfolded
from convkern.kernels.layout import CHUNK, Layout
from convkern.kernels.pack import pack
from convkern.kernels.program import Program
from convkern.kernels.tensor_cores import Operands
from convkern.problems import Problem
from convkern.problems.contraction import Contraction, merge_axes
from convkern.problems.sizes import round_up
from convkern.problems.target import Target


@remembered
def operands_of(problem: Problem, target: Target, math: str) -> Operands:
    """An operand that the copy engine cannot read as it lies is packed."""
    if math == "split":
        return tensor_cores.split_operands(problem, target)
    c, stated = tensor_cores.plain_form(problem), problem.statement
    if _needs_im2col(c, stated) and (math == "half" or not stated.sums_pixels):
        c = stated
    if can_fold(c) and _only_cuts_up(problem):
        c = replace(problem.contraction, sums_pixels=False)
    operands = Operands(c)
    if can_fold(c):
        prepasses, folded = fold(c)
        operands = Operands(folded, prepasses, None, unfolded(c, folded) if c.sums_pixels else None)
    elif len(c.depth) > 1 and not c.a.bounds and not all(Layout.of(c, r) for r in "ab"):
        operands = _with_one_depth_axis(c)
    for role in "ba":
        layout = Layout.of(operands.contraction, role)
        if not layout or (role == "b" and _is_mostly_padding(layout, operands.contraction)):
            operands = operands.packed(role)
    return operands


def _needs_im2col(c: Contraction, stated: Contraction) -> bool:
    """It goes from one axis of pixels to the next with no padding, where boxes cannot."""
    if stated.sums_pixels:
        in_boxes = len(c.depth) == 1
    else:
        in_boxes = len(c.rows) == 1 or bool((layout := Layout.of(c, "a")) and not layout.padded)
    return not in_boxes and bool(stated.a.bounds and Layout.of(stated, "a"))


def _only_cuts_up(problem: Problem) -> bool:
    """Whether the windows neither overlap nor reach into padding, and so are a plain matrix."""
    c = problem.contraction
    return not c.a.bounds and c.count(c.batch + c.rows + c.depth) <= problem.inputs[0].size


def _with_one_depth_axis(c: Contraction) -> Operands:
    """Patches that do not overlap, copied into a plain matrix with no needless transpose."""
    prepasses = Program()
    for role in "ba":
        operand, rows = c.side(role)
        if len(merge_axes(c.depth, dict(c.sizes), [operand.offset])) > 1:
            across = operand.dtype.itemsize == 2 and operand.offset[rows[-1]] == 1
            prepass, c = pack(c, role, rows if across else c.depth)
            prepasses += prepass
    sizes = dict(c.sizes)
    depth = merge_axes(c.depth, sizes, [c.a.offset, c.b.offset]) or c.depth[-1:]
    sizes = {axis: sizes[axis] for axis in c.batch + c.rows + c.columns + depth}
    return Operands(replace(c, sizes=sizes, depth=depth), prepasses)


def _is_mostly_padding(layout: Layout, c: Contraction) -> bool:
    """Columns that lie side by side come in whole chunks. Once packed, they fit any tile."""
    columns = c.count(c.columns)
    small = 16 * columns <= c.count(c.rows) and not c.sums_pixels
    return layout.across and small and round_up(columns, CHUNK) > 1.4 * columns
