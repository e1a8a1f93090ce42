"""Puts the one operator in the place of each convolution and each of its two gradients.

A bias becomes an addition, and its gradient a sum, which are then absorbed like any others.
"""

import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node, map_arg

from convkern.ops.conv.ranks import RANKS
from convkern.torch.aten import allows_tf32, with_precision
from convkern.torch.compiler.graphs import Builder, Size, aten, hints, is_tensor, value
from convkern.torch.compiler.recipe import Direction, Recipe, Result
from convkern.torch.compiler.running import CONVOLVE
from convkern.torch.geometry import Geometry, parse_pytorchs
from convkern.torch.registration import options_among
from convkern.torch.tensors import TYPES
from convkern.tuning.options import Options, current_options

_CONVERTED = {
    getattr(torch.ops.convkern, name.format(rank)).default: name
    for name in ("conv{}d", "conv_transpose{}d", "conv{}d_grad_weight")
    for rank in RANKS
}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class Switches(NamedTuple):
    """What decides how PyTorch's own convolutions run."""

    options: Options
    tf32: bool

    @staticmethod
    def current() -> "Switches":
        return Switches(current_options(), allows_tf32())

    def options_for(self, x: Node) -> Options:
        return with_precision(self.options, self.tf32 and value(x).dtype is torch.float32)


def lower(graph: Graph, switches: Switches) -> bool:
    """Returns whether the graph had anything that the library supports."""
    for node in [*graph.nodes]:
        if node.target is aten.convolution.default:
            _lower_forward(node, switches)
        elif node.target is aten.convolution_backward.default:
            _lower_backward(node, switches)
        elif node.target in _CONVERTED:
            _lower_converted(node)
    if found := bool(graph.find_nodes(op="call_function", target=CONVOLVE)):
        graph.eliminate_dead_code()
    return found


def _lower_forward(node: Node, switches: Switches) -> None:
    x, w, bias, *settings = node.args
    if _are_supported(x, w, bias) and (geometry := _geometry(x, w, settings)):
        add = Builder(node)
        shape = _result_shape(add, node, geometry)
        y = _convolve(add, "forward", (x, w), shape, node, geometry, switches.options_for(x))
        node.replace_all_uses_with(_with_bias(add, y, bias))


def _lower_backward(node: Node, switches: Switches) -> None:
    dy, x, w, _, *settings, _ = node.args
    if not (_are_supported(x, w, dy) and (geometry := _geometry(x, w, settings))):
        return
    add, users = Builder(node), sorted(node.users, key=lambda user: user.args[1])
    dense = _laid_out(add, dy, any(_lies_last(user) for user in users if _tells_order(user)))
    for user in users:
        rest = user, geometry, switches.options_for(x)
        if user.args[1] == 0:
            gradient = _convolve(add, "grad_input", (dense, w), add.shape(x), *rest)
        elif user.args[1] == 1:
            gradient = _convolve(add, "grad_weight", (x, dense), add.shape(w), *rest)
        else:
            gradient = add(aten.sum.dim_IntList, dy, [0, *range(2, value(dy).ndim)])
        user.replace_all_uses_with(gradient)


def _lower_converted(node: Node) -> None:
    """An operator of `convkern.torch` has its own options. One that fuses by itself stays."""
    name, (first, second, *others) = _CONVERTED[node.target], node.args
    is_forward, is_transposed = name == "conv{}d", name == "conv_transpose{}d"
    if not _are_supported(first, second, node) or (is_forward and any(others[1:3])):
        return
    add, options = Builder(node), options_among(others)
    geometry = Geometry.of_operator(_fixed(others[-4 - len(options) :]))
    if is_forward:
        direction: Direction = "forward"
        shape = _result_shape(add, node, geometry)
    else:
        direction, shape = (
            ("grad_input", others[1]) if is_transposed else ("grad_weight", others[0])
        )
    y = _convolve(add, direction, (first, second), shape, node, geometry, options)
    node.replace_all_uses_with(y if direction == "grad_weight" else _with_bias(add, y, others[0]))


def _convolve(
    add: Builder,
    direction: Direction,
    tensors: Sequence[Node],
    shape: Sequence[Size],
    old: Node,
    geometry: Geometry,
    options: Options,
) -> Node:
    """The result has the type and the memory order of the `old` one."""
    result = Result(TYPES[value(old).dtype].label)
    recipe = Recipe(direction, geometry, options, _lies_last(old), (result,))
    return add.items(add(CONVOLVE, [*tensors], [*shape], str(recipe)))[0]


def _with_bias(add: Builder, y: Node, bias: Node | None) -> Node:
    return add(aten.add.Tensor, y, add.spread(bias, value(y).shape)) if bias else y


def _are_supported(x: Node, *others: Node | None) -> bool:
    nodes = [x, *filter(None, others)]
    if not all(is_tensor(each) and all(hints(value(each).shape)) for each in nodes):
        return False
    (dtype, device), *unlike = {(value(each).dtype, value(each).device) for each in nodes}
    is_known = dtype in TYPES and device.type in ("cuda", "cpu") and value(x).ndim - 2 in RANKS
    return is_known and not unlike


def _geometry(x: Node, w: Node, settings: Sequence[Any]) -> Geometry | None:
    with suppress(TypeError, ValueError):
        shapes = hints(value(x).shape), hints(value(w).shape)
        geometry, y_shape = parse_pytorchs(*shapes, _fixed(settings))
        return geometry if geometry.has_gradients(*shapes, y_shape) else None
    return None


def _fixed(settings: Sequence[Any]) -> Any:
    """A setting that is a symbol becomes its number, and Dynamo guards that."""
    return map_arg(settings, lambda node: int(value(node)))


def _result_shape(add: Builder, node: Node, geometry: Geometry) -> list[Size]:
    """That of a forward call, worked out from its inputs, as the call itself is about to go."""
    x, w, *_ = node.args
    (batch, _, *sizes), filters, step = add.shape(x), add.shape(w), add.arithmetic
    channels = (
        step(operator.mul, filters[1], geometry.groups) if geometry.transposed else filters[0]
    )
    shape, taps = [batch, channels], map(int, value(w).shape[2:])
    before, after = hints(value(x).shape[2:]), hints(value(node).shape[2:])
    for axis, (size, stride, length) in enumerate(zip(sizes, geometry.stride, taps, strict=True)):
        if geometry.transposed:
            more = after[axis] - before[axis] * stride
            shape.append(step(operator.add, step(operator.mul, size, stride), more))
        else:
            more = sum(geometry.padding[axis]) - geometry.dilation[axis] * (length - 1) - 1
            moves = step(operator.floordiv, step(operator.add, size, more), stride)
            shape.append(step(operator.add, moves, 1))
    return shape


def _lies_last(node: Node) -> bool:
    return hints(value(node).stride())[1] == 1


def _tells_order(node: Node) -> bool:
    """With one channel or one pixel, a tensor lies in both orders."""
    _, *sizes = hints(value(node).shape)
    return len(sizes) > 1 and sizes[0] > 1 and max(sizes[1:]) > 1


def _laid_out(add: Builder, dy: Node, last: bool) -> Node:
    """Whatever computes a gradient can as well write it in the order of the layer's tensors."""
    order = _CHANNELS_LAST.get(value(dy).ndim) if last else None
    if order and _tells_order(dy) and not _lies_last(dy):
        return add(aten.clone.default, dy, memory_format=order)
    return add(aten.clone.default, dy) if 0 in hints(value(dy).stride()) else dy
