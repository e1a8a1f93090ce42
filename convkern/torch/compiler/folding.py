"""Folds a run of arithmetic on per-channel values, such as a batch norm, into a scale and a shift.

A kernel would repeat that arithmetic for each element, so it is done once, outside it.
"""

from collections.abc import Mapping

import torch
from torch.fx import Node

from convkern.torch.compiler.formulas import SAME, Argument, Formula, is_mask, wide_type
from convkern.torch.compiler.graphs import Builder, aten, is_per_channel

_SIGNS = {f"{{0}} {sign} {{1}}": sign for sign in "+-*/"}


def folded(node: Node, formulas: Mapping[Node, Formula], y: Node, add: Builder) -> Formula:
    """The node's formula, or a shorter way to the same value if it ends such a run."""
    start, steps = node, list[tuple[str, Argument]]()
    while formula := formulas.get(start):
        if formula.text == SAME and not is_mask(formula.nodes[0]):
            start = formula.nodes[0]
        elif step := _step(formula, y):
            start, *_ = step
            steps.insert(0, step[1:])
        else:
            break
    if len(steps) < 2:
        return formulas[node]
    line = _Line(add, getattr(torch, wide_type(y)))
    for sign, by in steps:
        line.apply(sign, by)
    text = "{0}" + " * {1}" * (line.scale != 1.0) + " + {2}" * (line.shift != 0.0)
    return Formula(text, (start, line.scale, line.shift))


def _step(formula: Formula, y: Node) -> tuple[Node, str, Argument] | None:
    """What the formula changes, how, and by what, if that is the same for a whole channel."""
    if sign := _SIGNS.get(formula.text):
        first, second = formula.arguments
        for start, by in [(first, second), (second, first)][: 2 if sign in "+*" else 1]:
            is_small = is_per_channel(by, y) if isinstance(by, Node) else 0 < abs(by) < torch.inf
            if is_small and isinstance(start, Node) and not is_per_channel(start, y):
                return start, sign, by
    return None


class _Line:
    """The function `scale * value + shift`."""

    def __init__(self, add: Builder, dtype: torch.dtype) -> None:
        self._add, self._dtype = add, dtype
        self.scale: Argument = 1.0
        self.shift: Argument = 0.0

    def apply(self, sign: str, by: Argument) -> None:
        by = self._add.cast(by, self._dtype) if isinstance(by, Node) else by
        if sign in "+-":
            self.shift = self._plus(self.shift, by if sign == "+" else self._times(by, -1.0))
            return
        if sign == "/":
            by = self._add(aten.reciprocal.default, by) if isinstance(by, Node) else 1 / by
        self.scale = self._times(self.scale, by)
        self.shift = self._times(self.shift, by) if self.shift else 0.0

    def _plus(self, first: Argument, second: Argument) -> Argument:
        if isinstance(first, Node):
            return self._add(aten.add.Tensor, first, second)
        if isinstance(second, Node):
            return self._plus(second, first) if first else second
        return first + second

    def _times(self, first: Argument, second: Argument) -> Argument:
        if isinstance(first, Node):
            return self._add(aten.mul.Tensor, first, second)
        if isinstance(second, Node):
            return self._times(second, first) if first != 1.0 else second
        return first * second
