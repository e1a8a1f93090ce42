"""Decides when each instruction issues: the products without a pause, and the rest among them."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from convkern.jit.reschedule.dataflow import Node
from convkern.jit.reschedule.encoding import LONGEST_STALL, WAITING, Kind

LOAD_CYCLES = 4
"""How long a load keeps the next from issuing."""


class Spacing(NamedTuple):
    lead: int
    """The products between a load and its first use."""
    gap: int
    """The fewest products between two loads."""


def schedule(nodes: Sequence[Node], products: Sequence[Node], spacing: Spacing) -> dict[Node, int]:
    """The cycle of each, in order.

    All that is neither a product nor a load keeps its order and at least its distances, since
    those are what guards its predicates and uniform registers.
    """
    *body, branch = nodes
    before, due = _predecessors(body), _deadlines(body, products, spacing)
    loads = deque(due)
    others = deque(node for node in body if node.operation.keeps_its_order)
    products_before = _products_before(body)
    cycles: dict[Node, int] = {}
    clock = done = load_cycle = last_other = 0

    def is_ready(node: Node) -> bool:
        gaps = ((each, min(node.cycle - each.cycle, LONGEST_STALL)) for each in before[node])
        return all(each in cycles and clock >= cycles[each] + gap for each, gap in gaps)

    while loads or others or done < len(products):
        wants_load = bool(loads) and done >= due[loads[0]]
        is_blocked = wants_load and not all(each in cycles for each in before[loads[0]])
        if wants_load and clock >= load_cycle and is_ready(loads[0]):
            cycles[loads.popleft()], load_cycle = clock, clock + LOAD_CYCLES
        elif others and (is_blocked or done >= products_before[others[0]]) and is_ready(others[0]):
            cycles[other := others.popleft()] = last_other = clock
            if other.operation.opcode in WAITING:
                clock += other.operation.control.stall - 1
        elif done < len(products) and all(each in cycles for each in products[done].producers):
            cycles[products[done]] = clock
            done += 1
        clock += 1
    return cycles | {branch: max(clock, last_other + LONGEST_STALL)}


def _predecessors(body: Sequence[Node]) -> dict[Node, list[Node]]:
    """What each instruction but a product must follow."""
    before: dict[Node, list[Node]] = {}
    other: list[Node] = []
    fence: list[Node] = []
    loads: list[Node] = []
    for node in body:
        if node.kind is Kind.LOAD:
            before[node] = fence + node.producers
            loads.append(node)
        elif node.kind is not Kind.PRODUCT:
            before[node], other = other, [node]
            if node.kind is Kind.FENCE:
                before[node], fence, loads = before[node] + loads, [node], []
    return before


def _products_before(body: Sequence[Node]) -> dict[Node, int]:
    others = (node for node in body if node.kind is not Kind.PRODUCT)
    return {node: node.index - rank for rank, node in enumerate(others)}


def _deadlines(body: Sequence[Node], products: Sequence[Node], spacing: Spacing) -> dict[Node, int]:
    """The loads in their new order, each with the number of products that may come before it."""
    first_use = {}
    for position, product in reversed([*enumerate(products)]):
        first_use.update(dict.fromkeys(product.producers, position))
    fences, places = 0, {}
    for node in body:
        fences += node.kind is Kind.FENCE
        if node.kind is Kind.LOAD:
            places[node] = fences, first_use.get(node, len(products))
    due, latest = {}, len(products)
    for node in reversed(sorted(places, key=places.__getitem__)):
        due[node] = latest = min(latest - spacing.gap, places[node][1] - spacing.lead)
    return dict(reversed(due.items()))
