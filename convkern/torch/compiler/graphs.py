"""Questions about the nodes of an FX graph, and ways to add and move them.

Sizes may be symbols. Nothing here adds a guard on one.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten, prims = torch.ops.aten, torch.ops.prims
CAST = prims.convert_element_type.default

Size: TypeAlias = Node | int


def value(node: Node) -> Any:
    """The fake tensor, or the symbol, that stands for the node's result."""
    return node.meta.get("val")


def hints(sizes: Iterable[Any]) -> tuple[int, ...]:
    """The sizes that the symbols had in the call that is being compiled."""
    return (*(each if isinstance(each, int) else int(each.node.hint) for each in sizes),)


def has_hints(tensor: torch.Tensor) -> bool:
    """A size that depends on the data has none."""
    sizes = *tensor.shape, *tensor.stride()
    return all(isinstance(each, int) or each.node.hint is not None for each in sizes)


def is_tensor(node: object) -> bool:
    tensor = value(node) if isinstance(node, Node) else None
    return isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and has_hints(tensor)


def has_shape_of(node: Node, other: Node) -> bool:
    if not is_tensor(node) or value(node).ndim != value(other).ndim:
        return False
    return all(map(statically_known_true, map(operator.eq, value(node).shape, value(other).shape)))


def lies_like(node: Node, other: Node) -> bool:
    """Whether two tensors of one shape have the same strides, along the axes where they matter."""
    first, second = value(node), value(other)
    axes = zip(hints(first.shape), hints(first.stride()), hints(second.stride()), strict=True)
    return all(size == 1 or one == another for size, one, another in axes)


def long_axes(node: Node) -> set[int]:
    """Those with more than one element, counted from the end, as broadcasting counts them."""
    shape = hints(value(node).shape)
    return {axis for axis in range(-len(shape), 0) if shape[axis] != 1}


def is_per_channel(node: Node, y: Node) -> bool:
    return long_axes(node) <= {1 - value(y).ndim}


def is_pointwise(node: Node) -> bool:
    is_tagged = isinstance(node.target, OpOverload) and torch.Tag.pointwise in node.target.tags
    return (is_tagged or node.target is CAST) and is_pure(node)


def is_view(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(node.target.is_view)


def mutates(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(node.target._schema.is_mutable)


def is_pure(node: Node) -> bool:
    """Whether it may run earlier, as it neither writes, draws random numbers nor communicates."""
    if not isinstance(node.target, OpOverload):
        is_plain = node.op == "get_attr" or node.target is operator.getitem
        return is_plain or isinstance(value(node), torch.SymInt)
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags
    return node.target.namespace in ("aten", "prims") and not (is_random or mutates(node))


def first_write(graph: Graph) -> Node:
    """Where the graph starts to update its inputs, or else its output. No node may cross this."""
    return next(node for node in graph.nodes if mutates(node) or node.op == "output")


def ancestors(nodes: Iterable[Node], is_open: Callable[[Node], bool]) -> set[Node]:
    """The nodes, the inputs of those that are open, and so on."""
    found, waiting = set(), [*nodes]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes if is_open(node) else ()
    return found


def hoist(nodes: Iterable[Node], place: Node) -> None:
    """Moves the nodes before `place`, with whatever they need that is not yet there."""
    late = (each for each in ancestors(nodes, lambda node: node > place) if each > place)
    for node in sorted(late):
        place.prepend(node)


class Builder:
    """Adds nodes before `place`, each with its value."""

    def __init__(self, place: Node) -> None:
        self._place = place
        inputs = place.graph.find_nodes(op="placeholder")
        self._mode = detect_fake_mode([value(each) for each in (place, *inputs)])

    def __call__(self, target: Any, *arguments: Any, **keywords: Any) -> Node:
        with self._place.graph.inserting_before(self._place):
            node = self._place.graph.call_function(target, arguments, keywords)
        with self._mode:
            node.meta["val"] = target(*map_arg(arguments, value), **keywords)
        return node

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if value(node).dtype == dtype else self(CAST, node, dtype)

    def items(self, node: Node) -> list[Node]:
        return [self(operator.getitem, node, i) for i in range(len(value(node)))]

    def shape(self, node: Node) -> list[Size]:
        sizes = enumerate(value(node).shape)
        return [n if isinstance(n, int) else self(aten.sym_size.int, node, i) for i, n in sizes]

    def arithmetic(self, function: Callable[..., int], *sizes: Size) -> Size:
        are_known = all(isinstance(each, int) for each in sizes)
        return function(*sizes) if are_known else self(function, *sizes)

    def spread(self, vector: Node, shape: Sequence[Any]) -> Node:
        """The view of a vector of channels that broadcasts to `shape`."""
        return self(aten.reshape.default, vector, [1, -1, *[1] * (len(shape) - 2)])
