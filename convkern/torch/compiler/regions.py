"""Chooses what the epilogue of one convolution computes, reads and stores."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from torch._inductor import config
from torch.fx import Node

from convkern.ir.tracing import MOST_RESULTS
from convkern.torch.compiler import graphs
from convkern.torch.compiler.formulas import REDUCTIONS, SAME, Formula, formula_of, methods_of
from convkern.torch.compiler.graphs import aten, value
from convkern.torch.steps import STORED_TYPES

MOST_NODES, MOST_OPERANDS, MOST_FULL_OPERANDS = 48, 16, 4
DEEPEST_RECOMPUTATION = 16


class Region:
    """The nodes that follow from `y` element by element, with their other inputs at hand.

    An input is at hand if it is there before the convolution, or can be computed without it and
    without any later one. So absorbing makes no cycle, and where two convolutions meet, as at the
    end of a residual block, the later one takes the sum.
    """

    def __init__(self, y: Node, reduces: bool) -> None:
        self.y = y
        self.formulas: dict[Node, Formula] = {}
        """How to compute each node that is not read from memory."""
        self.chain: list[Node] = []
        """`y` and the pointwise nodes that follow from it."""
        self.reads: set[Node] = set()
        self.stored: list[Node] = []
        self.reductions: dict[tuple[Node, str], list[Node]] = {}
        """For each node to reduce and NumPy's call that does so, the nodes that stand for it."""
        self._reads: dict[Node, set[Node] | None] = {}
        members = [*self._followers(reduces)]
        while not self._settle(members):
            members.pop()

    def rounds(self, node: Node) -> bool:
        """Whether what follows from a 16-bit node takes it rounded, as other kernels will.

        Else a batch norm would normalise other values than those whose statistics it has.
        """
        return _is_narrow(node) and (node in self.stored or config.emulate_precision_casts)

    def _followers(self, reduces: bool) -> Iterator[Node]:
        """Yields them in the graph's order."""
        derived, late, waiting, node = {self.y}, {self.y}, {*self.y.users}, self.y
        while waiting and len(derived) < MOST_NODES and not graphs.mutates(node := node.next):
            if node in waiting and reduces and methods_of(node, self.y):
                yield node
            elif node in waiting and (formula := self._formula(node)):
                others = [each for each in formula.nodes if each not in derived]
                is_in_reach = late.isdisjoint(others) and None not in map(self._reading, others)
                if is_in_reach and graphs.lies_like(node, self.y):
                    self.formulas[node] = formula
                    derived.add(node)
                    waiting.update(node.users)
                    yield node
            waiting.discard(node)
            if not (graphs.is_pure(node) and late.isdisjoint(node.all_input_nodes)):
                late.add(node)

    def _formula(self, node: Node) -> Formula | None:
        return formula_of(node, self.y) if graphs.has_shape_of(node, self.y) else None

    def _reading(self, node: Node, depth: int = 0) -> set[Node] | None:
        """The tensors to read for an input that does not follow from `y`, or None if it has none.

        What would be written only to be read here is computed again, from two large ones at most.
        """
        if node not in self._reads:
            tensor, y = value(node), value(self.y)
            is_readable = tensor.dtype in STORED_TYPES.values() and tensor.device == y.device
            self._reads[node] = {node} if is_readable else None
            formula = self._formula(node) if depth < DEEPEST_RECOMPUTATION else None
            if formula and not (is_readable and _is_in_memory(node)):
                parts = [self._reading(each, depth + 1) for each in formula.nodes]
                reads = {each for part in parts for each in part or ()}
                full = self._full(reads)
                if all(parts) and len(full) <= 2 and all(graphs.lies_like(n, self.y) for n in full):
                    self._reads[node], self.formulas[node] = reads, formula
        return self._reads[node]

    def _settle(self, members: Sequence[Node]) -> bool:
        """Chooses the results for these members, and returns whether one kernel can make them."""
        self.chain = [self.y, *(each for each in members if each.target not in REDUCTIONS)]
        self.reductions = {}
        for node in (each for each in members if each.target in REDUCTIONS):
            terms = self._uncast(node.args[0])
            for method, user in methods_of(node, self.y):
                self.reductions.setdefault((terms, method), []).append(user)
        self.stored = self._cheapest(members)
        self.reads = self._read_by(self._needed_for(self.stored))
        return (
            len(self.stored) + len(self.reductions) <= MOST_RESULTS
            and len(self.reads) <= MOST_OPERANDS
            and len(self._full(self.reads)) <= MOST_FULL_OPERANDS
        )

    def _uncast(self, node: Node) -> Node:
        """Two norms that share a gradient each sum a cast of their own."""
        while (
            (formula := self.formulas.get(node)) and formula.text == SAME and not _is_narrow(node)
        ):
            node = formula.nodes[0]
        return node

    def _cheapest(self, members: Collection[Node]) -> list[Node]:
        """What to store. Inductor can work a node out again, where that moves fewer bytes."""
        best = trial = {node for node in self.chain if any(_outside(node, members))}
        for node in reversed(self.chain[1:]):
            if node in trial and not _is_in_memory(node):
                trial = trial - {node} | {*self.formulas[node].nodes} & {*self.chain}
                best = min(best, trial, key=self._cost)
        return [node for node in self.chain if node in best]

    def _cost(self, stored: Collection[Node]) -> int:
        """The bytes for each element that are stored, or read both here and by what is left."""
        needed = self._needed_for(stored)
        twice = self._read_by(needed) & self._read_by({*self.chain} - needed)
        return sum(value(each).dtype.itemsize for each in (*stored, *self._full(twice)))

    def _needed_for(self, stored: Iterable[Node]) -> set[Node]:
        """The part of the chain that it takes to make these and the reductions."""
        chain, terms = {*self.chain}, (node for node, _ in self.reductions)
        return graphs.ancestors([*stored, *terms], chain.__contains__) & chain

    def _read_by(self, nodes: Iterable[Node]) -> set[Node]:
        inputs = (
            each for node in nodes if node is not self.y for each in self.formulas[node].nodes
        )
        return {each for node in inputs for each in self._reads.get(node) or ()}

    def _full(self, nodes: Iterable[Node]) -> list[Node]:
        return [each for each in nodes if graphs.has_shape_of(each, self.y)]


def _is_narrow(node: Node) -> bool:
    return bool(value(node).is_floating_point() and value(node).dtype.itemsize == 2)


def _outside(node: Node, members: Collection[Node]) -> Iterator[Node]:
    """The other users of its elements."""
    return (each for each in node.users if each not in members and not asks_for_size(each))


def asks_for_size(node: Node) -> bool:
    return node.target is aten.sym_size.int


def _is_in_memory(node: Node) -> bool:
    """Whether it has a user into which Inductor cannot fuse it."""
    for user in _outside(node, ()):
        is_fused = graphs.is_pointwise(user) or user.target in REDUCTIONS
        if _is_in_memory(user) if graphs.is_view(user) else not is_fused:
            return True
    return False
