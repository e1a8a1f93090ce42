"""The operators that an epilogue can absorb, and how NumPy writes them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.fx import Node, map_arg

from convkern.torch.compiler.graphs import CAST, aten, is_tensor, value
from convkern.torch.tensors import TYPES

SAME = "{0}"
"""A cast is this too. An epilogue rounds only what it stores, as Inductor's kernels do."""

_FUNCTIONS = "abs", "cos", "erf", "erfc", "exp", "expm1", "log", "log1p", "sin", "sqrt", "tanh"
_OF_NUMBERS = {
    CAST: SAME,
    aten.alias.default: SAME,
    aten.clone.default: SAME,
    **dict.fromkeys((aten.add.Tensor, aten.add.Scalar), "{0} + {1}"),
    **dict.fromkeys((aten.sub.Tensor, aten.sub.Scalar), "{0} - {1}"),
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), "{0} * {1}"),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), "{0} / {1}"),
    **dict.fromkeys((aten.maximum.default, aten.clamp_min.default), "maximum({0}, {1})"),
    **dict.fromkeys((aten.minimum.default, aten.clamp_max.default), "minimum({0}, {1})"),
    aten.neg.default: "-{0}",
    aten.relu.default: "maximum({0}, 0)",
    aten.reciprocal.default: "1.0 / {0}",
    aten.rsqrt.default: "1.0 / sqrt({0})",
    aten.sigmoid.default: "1.0 / (1.0 + exp(-{0}))",
    aten.where.self: "where({0}, {1}, {2})",
    **{getattr(aten, name).default: f"{name}({{0}})" for name in _FUNCTIONS},
}
_COMPARISONS = {
    getattr(getattr(aten, name), overload): f"{{0}} {sign} {{1}}"
    for name, sign in dict(lt="<", le="<=", gt=">", ge=">=", eq="==", ne="!=").items()
    for overload in ("Tensor", "Scalar")
}
_OF_MASKS = {
    **dict.fromkeys((aten.logical_and.default, aten.bitwise_and.Tensor), "{0} & {1}"),
    **dict.fromkeys((aten.logical_or.default, aten.bitwise_or.Tensor), "{0} | {1}"),
    **dict.fromkeys((aten.logical_not.default, aten.bitwise_not.default), "~{0}"),
}
_OF_TRUTHS = _COMPARISONS | _OF_MASKS
_POWERS = {2: "{0} * {0}", 3: "{0} * {0} * {0}", 0.5: "sqrt({0})", -1: "1.0 / {0}"}
_CONSTANTS = {aten.full.default: 1, aten.scalar_tensor.default: 0}
"""Each has its number at this place among its arguments."""
_METHODS = {
    aten.sum.dim_IntList: ("sum({0})",),
    aten.mean.dim: ("mean({0})",),
    aten.var.correction: ("var({0}, ddof={1})",),
    aten.var_mean.correction: ("var({0}, ddof={1})", "mean({0})"),
}
REDUCTIONS = frozenset(_METHODS)

Argument: TypeAlias = Node | float


class Formula(NamedTuple):
    text: str
    arguments: tuple[Argument, ...]
    masks: int = 0
    """So many of the first arguments are booleans. The others count as numbers."""

    @property
    def nodes(self) -> list[Node]:
        return [each for each in self.arguments if isinstance(each, Node)]


def wide_type(y: Node) -> str:
    """The name of the type in which the epilogue of `y` computes."""
    return TYPES[value(y).dtype].accumulator.label


def is_mask(node: Node) -> bool:
    return value(node).dtype is torch.bool


def formula_of(node: Node, y: Node) -> Formula | None:
    """That of a pointwise node, if the epilogue of `y` can compute it."""
    if not (is_tensor(node) and (is_mask(node) or _is_as_wide(value(node).dtype, y))):
        return None
    text, given = (_OF_TRUTHS if is_mask(node) else _OF_NUMBERS).get(node.target), node.args
    if text == SAME:
        given = given[:1]
    elif node.target is aten.pow.Tensor_Scalar:
        text, given = _POWERS.get(given[1]), given[:1]
    elif text and {*node.kwargs} == {"alpha"}:
        text, given = text + " * {2}", (*given, node.kwargs["alpha"])
    elif node.kwargs:
        return None
    if text is None or None in (arguments := (*map(_argument, given),)):
        return None
    if node.target in _COMPARISONS:
        return _comparison(text, given, y)
    masks = len(given) if node.target in _OF_MASKS else int(node.target is aten.where.self)
    formula = Formula(text, arguments, masks)
    are_masks = all(isinstance(each, Node) and is_mask(each) for each in arguments[:masks])
    return formula if formula.nodes and are_masks else None


def methods_of(node: Node, y: Node) -> list[tuple[str, Node]]:
    """For a reduction over all axes but the channel: NumPy's call for each result, and its node."""
    if node.target not in _METHODS or len(node.args) < 2 or not node.args[1]:
        return []
    methods, rank, ddof = _METHODS[node.target], value(y).ndim, node.kwargs.get("correction")
    axes, ddof = (0, *range(2, rank)), 1 if ddof is None else ddof
    parts = [(user.args[1], user) for user in node.users] if methods[1:] else [(0, node)]
    are_wide = all(_is_as_wide(value(each).dtype, y) for _, each in parts)
    if not are_wide or {axis % rank for axis in node.args[1]} != {*axes} or ddof not in (0, 1):
        return []
    return [(methods[i].format(axes, int(ddof)), each) for i, each in parts]


def _comparison(text: str, given: Sequence[Any], y: Node) -> Formula | None:
    """PyTorch compares in its arguments' common type, to which it rounds a number."""
    dtype = torch.result_type(*map_arg(given, value))
    tensors = [each for each in map(_argument, given) if isinstance(each, Node)]
    if not (tensors and _is_as_wide(dtype, y)):
        return None
    if any(value(each).dtype is not dtype for each in tensors) and dtype.itemsize == 2:
        return None
    return Formula(text, (*(_rounded(_argument(each), dtype) for each in given),))


def _rounded(argument: Argument, dtype: torch.dtype) -> Argument:
    if isinstance(argument, Node):
        return argument
    with np.errstate(over="ignore"):
        return float(TYPES[dtype].numpy.type(argument))


def _is_as_wide(dtype: torch.dtype, y: Node) -> bool:
    return dtype in TYPES and TYPES[dtype].accumulator.label == wide_type(y)


def _argument(given: Any) -> Any:
    """A tensor, or a number if it is one or is filled with one, or else None."""
    if isinstance(given, Node) and given.target in _CONSTANTS and value(given).dtype in TYPES:
        number = given.args[_CONSTANTS[given.target]]
        given = given if isinstance(number, Node) else _rounded(number, value(given).dtype)
    if isinstance(given, int | float):
        return float(given)
    return given if is_tensor(given) else None
