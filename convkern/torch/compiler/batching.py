"""Gathers the small work between convolutions at the two ends of the graph.

Each piece would be a kernel of its own, which costs microseconds and keeps the convolutions around
it from overlapping. Inductor makes one kernel of a `foreach` operator and the pointwise nodes that
lead to it, so the pieces all pass through one that multiplies by 1.
"""

import operator
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

from torch.fx import Graph, Node

from convkern.torch.compiler import graphs
from convkern.torch.compiler.formulas import is_mask
from convkern.torch.compiler.graphs import Builder, aten
from convkern.torch.compiler.recipe import Recipe
from convkern.torch.compiler.running import CONVOLVE


def batch_preparations(graph: Graph) -> None:
    """Casts of weights, and folded scales and shifts, are made at the start of each call."""
    end, wanted = graphs.first_write(graph), list[Node]()
    for node in takewhile(lambda node: node is not end, graph.nodes):
        if node.target is CONVOLVE and Recipe.parse(node.args[2]).direction != "grad_weight":
            _, w, *operands = node.args[0]
            wanted += [w, *filter(_is_vector, operands)]
        elif node.target is aten.addmm.default:
            bias, _, w = node.args
            wanted += [*filter(_is_vector, [bias]), _base(w)]
    pieces = [each for each in dict.fromkeys(wanted) if _is_computed_from(each, ("placeholder",))]
    work = graphs.ancestors(pieces, _is_light)
    start = next(node for node in graph.nodes if node.op != "placeholder" and node not in work)
    graphs.hoist(pieces, start)
    _batch(pieces, start, {user for each in pieces for user in each.users} - work)


def batch_leftovers(graph: Graph) -> None:
    """Running statistics, and the gradients of norms, are worked out at the end."""
    end, output = graphs.first_write(graph), graph.output_node()
    updates = graph.find_nodes(op="call_function", target=aten.copy_.default)
    wanted = dict.fromkeys([*output.all_input_nodes, *(each.args[1] for each in updates)])
    sharers = Counter(map(_base, wanted))  # Results that share their memory must go on doing so.
    pieces = [
        each
        for each in wanted
        if each < end and sharers[_base(each)] == 1 and _is_vector(each)
        if _is_computed_from(each, ("placeholder", CONVOLVE))
    ]
    _batch(pieces, end, [output, *updates])


def _batch(pieces: Sequence[Node], place: Node, users: Iterable[Node]) -> None:
    if len(pieces) > 1:
        add = Builder(place)
        batched = dict(
            zip(pieces, add.items(add(aten._foreach_mul.Scalar, pieces, 1)), strict=True)
        )
        for user in users:
            for piece in batched.keys() & user.all_input_nodes:
                user.replace_input_with(piece, batched[piece])


def _is_vector(node: Node) -> bool:
    return graphs.is_tensor(node) and len(graphs.long_axes(node)) <= 1 and not is_mask(node)


def _is_light(node: Node) -> bool:
    return graphs.is_pointwise(node) or graphs.is_view(node) or node.target is aten.full.default


def _base(node: Node) -> Node:
    return _base(node.args[0]) if graphs.is_view(node) else node


def _is_computed_from(node: Node, origins: Collection[object]) -> bool:
    """Whether it is new, and takes only pointwise work on what those kinds of node have made."""
    sources = (each for each in graphs.ancestors([node], _is_light) if not _is_light(each))
    kinds = (
        each.args[0].target if each.target is operator.getitem else each.op for each in sources
    )
    return graphs.is_pointwise(_base(node)) and all(kind in origins for kind in kinds)
