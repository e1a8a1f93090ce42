"""A loop as a graph of values, apart from the registers that ptxas gave them."""

from dataclasses import dataclass, field

from convkern.jit.reschedule.encoding import REGISTERS, Kind, Operation
from convkern.jit.reschedule.loop import Loop, NotUnderstood


@dataclass(eq=False, slots=True)
class Value:
    register: int
    """Where ptxas has it, until it is allocated afresh."""
    producer: "Node | None" = None
    """None for what a register holds at the top of the loop."""
    is_carried: bool = False
    """Whether it must be in that register at the bottom."""


@dataclass(eq=False, slots=True)
class Node:
    operation: Operation
    index: int
    cycle: int
    """When it issues in the original."""
    sources: list[tuple[Value, ...]]
    result: tuple[Value, ...] = field(init=False)

    @property
    def kind(self) -> Kind:
        return self.operation.kind

    @property
    def producers(self) -> list["Node"]:
        return [value.producer for source in self.sources for value in source if value.producer]


def graph_of(loop: Loop) -> list[Node]:
    """Products must take their factors from loads, and nothing else may read either."""
    held = [Value(register) for register in range(REGISTERS)]
    nodes = []
    for index, (operation, cycle) in enumerate(zip(loop.body, loop.cycles(), strict=True)):
        sources = [tuple(held[each.start : each.stop]) for each in operation.sources]
        nodes.append(node := Node(operation, index, cycle, sources))
        if not _reads_as_in_a_gemm(node):
            raise NotUnderstood("the loop does more with its operands than multiply them")
        node.result = tuple(Value(register, node) for register in operation.result)
        held[operation.result.start : operation.result.stop] = node.result
    for value in held:
        value.is_carried = value.register not in loop.scratch
    return nodes


def _reads_as_in_a_gemm(node: Node) -> bool:
    if node.kind is not Kind.PRODUCT:
        return all(each.kind is Kind.ADDRESSING for each in node.producers)
    roles = zip(node.sources, (Kind.LOAD, Kind.LOAD, Kind.PRODUCT), strict=True)
    return all(not value.producer or value.producer.kind is kind for (value,), kind in roles)
