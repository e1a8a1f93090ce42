"""Sizes that are static, and so part of a kernel's source, or dynamic, and among its arguments."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar


def _tainting(operation: Callable[[int, int], int]) -> Callable[["Dynamic", "Dim"], "Dynamic"]:
    return lambda self, other: Dynamic(operation(self.value, operator.index(other)))


@dataclass(frozen=True, slots=True)
class Dynamic:
    """An integer that stays out of the kernel's source, as does all that is computed from it.

    It never equals a static one, but planning may look at its value with `int` or `<`. Problems
    share a kernel when their sources come out the same, so that may cost a compilation, and is
    never wrong.
    """

    value: int

    __add__ = __radd__ = _tainting(operator.add)
    __mul__ = __rmul__ = _tainting(operator.mul)
    __sub__, __rsub__ = _tainting(operator.sub), _tainting(lambda x, y: y - x)
    __floordiv__, __rfloordiv__ = _tainting(operator.floordiv), _tainting(lambda x, y: y // x)
    __mod__, __rmod__ = _tainting(operator.mod), _tainting(lambda x, y: y % x)

    def __neg__(self) -> "Dynamic":
        return Dynamic(-self.value)

    def __lt__(self, other: "Dim") -> bool:
        return self.value < int(other)

    def __gt__(self, other: "Dim") -> bool:
        return self.value > int(other)

    def __le__(self, other: "Dim") -> bool:
        return not self > other

    def __ge__(self, other: "Dim") -> bool:
        return not self < other

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)


Dim = int | Dynamic
D = TypeVar("D", int, Dim)


def dynamic(value: Dim) -> Dynamic:
    return Dynamic(int(value))


def static(value: Dim) -> int:
    """For a size that a kernel must know when it is compiled."""
    assert isinstance(value, int), f"{value} must be static"
    return value


def is_static(*values: Dim) -> bool:
    return Dynamic not in map(type, values)


def is_one(size: Dim) -> bool:
    """Whether an axis has one element at every size that its kernel serves."""
    return size == 1


def dynamic_like(value: Dim, *sources: Dim) -> Dim:
    """`value`, to be read at run time if any of the sources is."""
    return value if is_static(*sources) else dynamic(value)


def as_static(sizes: Mapping[str, Dim]) -> dict[str, int]:
    """For a decision that must come out as it would if no size were dynamic."""
    return {axis: int(size) for axis, size in sizes.items()}


def by_value(nest: Any) -> Any:
    """Tuples of anything, with each dynamic size in them as its value."""
    if isinstance(nest, tuple):
        return tuple(map(by_value, nest))
    return int(nest) if isinstance(nest, Dynamic) else nest


def divides(divisor: int, value: Dim) -> bool:
    """Whether `value` is a multiple of `divisor` at every size that its kernel serves."""
    return divisor == 1 or value % divisor == 0


def ceil_div(value: D, divisor: D) -> D:
    return -(-value // divisor)


def round_up(value: D, multiple: D) -> D:
    return ceil_div(value, multiple) * multiple
