"""Orders a loop's products for the reuse cache.

The register file has two banks, for the even and the odd registers, and each gives one a cycle. The
reuse cache holds one register of each bank for each source. Accumulators stay in the registers that
ptxas has them in around the loop, so it is the order that must suit their banks.
"""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nsmallest
from typing import NamedTuple

from convkern.jit.reschedule.dataflow import Node, Value
from convkern.jit.reschedule.encoding import BANKS, Kind
from convkern.jit.reschedule.loop import NotUnderstood

BEAM = 12
CONFLICT = 16
"""Its cost, against one for each factor that is read from its bank."""

Line = tuple[int, ...]
"""A row or a column of the outer product, named by the registers of its accumulators."""


class _Cell(NamedTuple):
    """An accumulator, with its factors by their registers in the first outer product."""

    register: int
    row: int
    column: int


class _Path(NamedTuple):
    cost: int
    cached: tuple[int, ...]
    """The row of each bank, and then the column of each."""
    cells: tuple[_Cell, ...]


def ordered_products(nodes: Sequence[Node]) -> list[Node]:
    """One outer product after another, each in the same order and with its row as first factor.

    Exchanging the factors changes no result. Every sum is given its accumulator's register.
    """
    steps = _outer_products([node for node in nodes if node.kind is Kind.PRODUCT])
    rows = [_orient(step) for step in steps]
    if not steps or any(each != rows[0] for each in rows):
        raise NotUnderstood("the loop is no series of like outer products")
    cells = [_Cell(home, *_factor_registers(node)) for home, node in steps[0].items()]
    order = _search(_blocks(cells))
    return [step[cell.register] for step in steps for cell in order]


def _outer_products(products: Sequence[Node]) -> list[dict[int, Node]]:
    """For each index of K, the products by their accumulators."""
    steps: dict[int, dict[int, Node]] = defaultdict(dict)
    places: dict[Node, tuple[int, int]] = {}
    for node in products:
        (addend,), (total,) = node.sources[2], node.result
        depth, home = places[addend.producer] if addend.producer else (0, addend.register)
        if steps[depth].setdefault(home, node) is not node:
            raise NotUnderstood("a sum is added to twice")
        places[node] = depth + 1, home
        if not total.is_carried:
            total.register = home
    return list(steps.values())


def _orient(step: dict[int, Node]) -> dict[int, Line]:
    """Puts each product's row first, and returns the rows of the accumulators."""
    lines: dict[Value, Line] = defaultdict(tuple)
    for home, node in sorted(step.items()):
        for (factor,) in node.sources[:2]:
            lines[factor] += (home,)
    (x,), (y,) = step[min(step)].sources[:2]
    first_column = set(max(lines[x], lines[y], key=lambda line: (len(line), line)))
    for node in step.values():
        if len(first_column.intersection(lines[node.sources[0][0]])) != 1:
            node.sources[:2] = node.sources[1::-1]
    return {home: lines[node.sources[0][0]] for home, node in step.items()}


def _factor_registers(node: Node) -> tuple[int, int]:
    return node.sources[0][0].register, node.sources[1][0].register


def _blocks(cells: Sequence[_Cell]) -> list[list[_Cell]]:
    """The cells of each pair of loads, in serpentine order, so that a load is needed briefly."""
    blocks = defaultdict(list)
    for cell in cells:
        blocks[cell.row // 4, cell.column // 4].append(cell)
    rows = sorted({row for row, _ in blocks})
    return [
        blocks[at] for at in sorted(blocks, key=lambda at: _serpentine(rows.index(at[0]), at[1]))
    ]


def _serpentine(row: int, column: int) -> tuple[int, int]:
    return row, -column if row % 2 else column


def _search(blocks: Sequence[Sequence[_Cell]]) -> tuple[_Cell, ...]:
    """A beam search for the order with the fewest bank conflicts."""
    paths = [_Path(0, (-1,) * 2 * BANKS, ())]
    for block in blocks:
        for done in range(len(block)):
            options: dict[object, _Path] = {}
            for path in paths:
                left = frozenset(block).difference(path.cells[len(path.cells) - done :])
                for cell in left:
                    longer = _extended(path, cell)
                    state = longer.cached, left - {cell}
                    options[state] = min(options.get(state, longer), longer)
            paths = nsmallest(BEAM, options.values())
    return paths[0].cells


def _extended(path: _Path, cell: _Cell) -> _Path:
    cached, reads, cost = list(path.cached), [cell.register % BANKS], path.cost
    for first, factor in ((0, cell.row), (BANKS, cell.column)):
        if cached[first + factor % BANKS] != factor:
            cached[first + factor % BANKS] = factor
            reads.append(factor % BANKS)
        if factor % BANKS == cell.register % BANKS:
            cost -= CONFLICT // 4  # All orders earn this in the end. It puts hard cells first.
    cost += len(reads) + CONFLICT * (max(reads.count(0), reads.count(1)) - 1)
    return _Path(cost, tuple(cached), (*path.cells, cell))
