"""Gives each convolution an epilogue, in the place of the nodes that follow it."""

from collections.abc import Sequence

from torch.fx import Graph, Node, map_arg

from convkern.torch.compiler.formulas import wide_type
from convkern.torch.compiler.graphs import CAST, Builder, Size, aten, hoist, is_pure, value
from convkern.torch.compiler.recipe import Recipe, Result
from convkern.torch.compiler.regions import Region, asks_for_size
from convkern.torch.compiler.running import CONVOLVE
from convkern.torch.compiler.writing import Epilogue
from convkern.torch.tensors import TYPES

NARROWEST_REDUCED_GROUP = 32
"""The kernels for groups of fewer channels are slow to reduce."""


def fuse(graph: Graph) -> None:
    for node in sorted(graph.find_nodes(op="call_function", target=CONVOLVE)):
        (y,), recipe = node.users, Recipe.parse(node.args[2])
        if recipe.direction == "grad_weight":
            _widen(node, y, recipe)
        else:
            _absorb(node, Region(y, _may_reduce(y, recipe)), recipe)
    graph.eliminate_dead_code()


def _may_reduce(y: Node, recipe: Recipe) -> bool:
    """A kernel with reductions serves one shape only, so dynamic shapes would compile for ever."""
    shape, groups = value(y).shape, recipe.geometry.groups
    is_static = all(isinstance(size, int) for size in shape)
    return is_static and (groups == 1 or shape[1] >= groups * NARROWEST_REDUCED_GROUP)


def _widen(node: Node, dw: Node, recipe: Recipe) -> None:
    """Under autocast, a weight gradient is stored in the type that it was summed in."""
    cast, *others = dw.users
    dtype = TYPES.get(value(cast).dtype) if cast.target is CAST and not others else None
    if dtype and dtype.label == wide_type(dw):
        (wide,) = _again(node, [], recipe._replace(results=(Result(dtype.label),)))
        _replace([(cast, wide)])


def _absorb(node: Node, region: Region, recipe: Recipe) -> None:
    if region.stored in ([], [region.y]) and not region.reductions:
        return
    hoist(region.reads, node)
    add, shape = Builder(node), node.args[1]
    epilogue = Epilogue(region, add)
    recipe = recipe._replace(results=(*epilogue.results,), epilogue=epilogue.source)
    results = _again(node, epilogue.operands, recipe)
    changes: list[tuple[Node, Size]] = [*zip(region.stored, results, strict=False)]
    for olds, vector in zip(region.reductions.values(), results[len(changes) :], strict=True):
        for i, old in enumerate(olds):
            # Each needs memory of its own, and Inductor would drop a clone.
            new = add(aten.mul.Scalar, vector, 1) if i else vector
            new = add.spread(new, shape) if value(old).ndim > 1 else new
            changes.append((old, add.cast(new, value(old).dtype)))
    questions = (user for each in region.chain for user in each.users if asks_for_size(user))
    _replace([*changes, *((each, shape[each.args[1]]) for each in questions)])


def _again(node: Node, operands: Sequence[Node], recipe: Recipe) -> list[Node]:
    """The results of the same convolution with another recipe."""
    add, (tensors, shape, _) = Builder(node), node.args
    return add.items(add(CONVOLVE, [*tensors, *operands], shape, str(recipe)))


def _replace(changes: Sequence[tuple[Node, Size]]) -> None:
    """It also erases what is left unused, which would else pass for a reason to store a tensor."""
    new = dict(changes)
    for user in {user for old in new for user in old.users}:
        user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda n: new.get(n, n))
    waiting = [*new]
    while waiting:
        node = waiting.pop()
        if not (node.users or node._erased) and (is_pure(node) or node.target is CONVOLVE):
            waiting += node.all_input_nodes
            node.graph.erase_node(node)
