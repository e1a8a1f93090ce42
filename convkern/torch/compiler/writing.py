"""Writes a region as the source of a Python function. Regions that are alike get the same text."""

from string import Formatter

from torch.fx import Node

from convkern.torch.compiler.folding import folded
from convkern.torch.compiler.formulas import SAME, Argument, is_mask, wide_type
from convkern.torch.compiler.graphs import Builder, value
from convkern.torch.compiler.recipe import Result
from convkern.torch.compiler.regions import Region


class Epilogue:
    """Its results are the region's stored nodes, and then its reductions."""

    def __init__(self, region: Region, add: Builder) -> None:
        self._region, self._add, self._wide = region, add, wide_type(region.y)
        self._unrounded = {region.y: "y"}
        self._statements: dict[str, str] = {}
        """The name that each expression is assigned to."""
        self.operands: list[Node] = []
        self.results = [Result(_type_of(node)) for node in region.stored]
        returned = [self._stored(node) for node in region.stored]
        returned += (f"{self._number(node)}.{method}" for node, method in region.reductions)
        self.results += [Result(self._wide, is_reduced=True)] * len(region.reductions)
        parameters = ", ".join(["y", *(f"a{i}" for i in range(len(self.operands)))])
        body = "".join(f"{name} = {text}; " for text, name in self._statements.items())
        self.source = f"def epilogue({parameters}): {body}return {', '.join(returned)},"

    def _stored(self, node: Node) -> str:
        name, dtype = self._exact(node), _type_of(node)
        return name if dtype in (self._wide, "bool") else self._assigned(f"{name}.astype({dtype})")

    def _number(self, argument: Argument) -> str:
        if not isinstance(argument, Node):
            return repr(argument)
        name = self._name(argument)
        return self._widened(name) if is_mask(argument) else name

    def _name(self, node: Node) -> str:
        return self._widened(self._stored(node)) if self._region.rounds(node) else self._exact(node)

    def _exact(self, node: Node) -> str:
        if node not in self._unrounded:
            is_computed = node in self._region.formulas
            self._unrounded[node] = self._computed(node) if is_computed else self._read(node)
        return self._unrounded[node]

    def _computed(self, node: Node) -> str:
        text, arguments, masks = folded(node, self._region, self._add)
        used = {field for _, field, *_ in Formatter().parse(text)}
        names = [
            "" if str(i) not in used else self._name(each) if i < masks else self._number(each)
            for i, each in enumerate(arguments)
        ]
        if text == SAME:
            return names[0]
        name = self._assigned(text.format(*names))
        # NumPy would take a choice between two of Python's numbers for a float64.
        is_typed = is_mask(node) or any(isinstance(each, Node) for each in arguments[masks:])
        return name if is_typed else self._widened(name)

    def _read(self, node: Node) -> str:
        name = f"a{len(self.operands)}"
        self.operands.append(node)
        return name if _type_of(node) in (self._wide, "bool") else self._widened(name)

    def _widened(self, name: str) -> str:
        return self._assigned(f"{name}.astype({self._wide})")

    def _assigned(self, text: str) -> str:
        return self._statements.setdefault(text, f"t{len(self._statements)}")


def _type_of(node: Node) -> str:
    return str(value(node).dtype).removeprefix("torch.")
