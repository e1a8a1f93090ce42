"""Folds a batch norm, with any bias before it, into a scale and a shift.

A kernel would repeat that arithmetic for each element, so it is done once, outside it. Other
arithmetic keeps its order, as a scale that is infinite would turn the folded form into NaN.
"""

import torch
from torch.fx import Node

from convkern.torch.compiler.formulas import SAME, Formula, is_mask, wide_type
from convkern.torch.compiler.graphs import Builder, aten, is_per_channel
from convkern.torch.compiler.regions import Region

_SIGNS = {f"{{0}} {sign} {{1}}": sign for sign in "+-*"}


def folded(node: Node, region: Region, add: Builder) -> Formula:
    """The node's formula, or a shorter way to the same value if it ends a batch norm."""
    start, steps = node, list[tuple[str, Node]]()
    while (formula := region.formulas.get(start)) and (start is node or not region.rounds(start)):
        step = _step(formula, region.y)
        if formula.text == SAME and not is_mask(formula.nodes[0]):
            start = formula.nodes[0]
        elif step and (_is_of_a_norm(start) or (steps and step[1] == "+")):
            start, *_ = step
            steps.insert(0, step[1:])
        else:
            break
    if len(steps) < 2:
        return region.formulas[node]
    scale, shift = _line(steps, getattr(torch, wide_type(region.y)), add)
    text = "{0}" + " * {1}" * bool(scale) + " + {2}" * bool(shift)
    return Formula(text, (start, scale or 1.0, shift or 0.0))


def _is_of_a_norm(node: Node) -> bool:
    return "batch_norm" in str(node.meta.get("original_aten"))


def _step(formula: Formula, y: Node) -> tuple[Node, str, Node] | None:
    """What the formula changes, how, and by what, if that is the same for a whole channel."""
    if (sign := _SIGNS.get(formula.text)) and len(formula.nodes) == 2:
        first, second = formula.nodes
        for start, by in [(first, second), (second, first)][: 1 if sign == "-" else 2]:
            if is_per_channel(by, y) and not is_per_channel(start, y):
                return start, sign, by
    return None


def _line(
    steps: list[tuple[str, Node]], dtype: torch.dtype, add: Builder
) -> tuple[Node | None, Node | None]:
    """The scale and the shift that do what the steps do."""
    scale = shift = None
    for sign, operand in steps:
        by = add.cast(operand, dtype)
        if sign == "*":
            scale = add(aten.mul.Tensor, scale, by) if scale else by
            shift = shift and add(aten.mul.Tensor, shift, by)
        else:
            by = add(aten.neg.default, by) if sign == "-" else by
            shift = add(aten.add.Tensor, shift, by) if shift else by
    return scale, shift
