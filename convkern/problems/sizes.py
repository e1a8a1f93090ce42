"""Integers that a kernel reads from its launch arguments instead of its source."""

from collections.abc import Callable, Mapping


def _spreading(name: str) -> Callable[..., "RunTime"]:
    operation = getattr(int, name)

    def method(*operands: int) -> "RunTime":
        result = operation(*operands)
        return result if result is NotImplemented else RunTime(result)

    return method


class RunTime(int):
    """An integer that stays out of the kernel's source, as does all that is computed from it.

    Planning code treats it as any other integer, and the renderer turns it into a launch argument.
    Two problems share a kernel when their sources come out the same, so a decision taken on the
    value of a `RunTime` may cost a compilation but is never wrong.
    """

    __add__ = __radd__ = _spreading("__add__")
    __mul__ = __rmul__ = _spreading("__mul__")
    __sub__ = _spreading("__sub__")
    __rsub__ = _spreading("__rsub__")
    __floordiv__ = _spreading("__floordiv__")
    __rfloordiv__ = _spreading("__rfloordiv__")
    __mod__ = _spreading("__mod__")
    __rmod__ = _spreading("__rmod__")
    __neg__ = _spreading("__neg__")


def known(*values: int) -> bool:
    """Whether all of the values are compile-time constants."""
    return not any(isinstance(value, RunTime) for value in values)


def like(value: int, *sources: int) -> int:
    """`value`, to be read at run time if any of the sources is."""
    return value if known(*sources) else RunTime(value)


def as_they_are(sizes: Mapping[str, int]) -> dict[str, int]:
    """For a decision that must come out as it would if no size were left to run time."""
    return {axis: int(size) for axis, size in sizes.items()}


def divides(divisor: int, value: int) -> bool:
    """Whether `value` is a multiple of `divisor` at every size that its kernel serves."""
    return divisor == 1 or (known(value) and value % divisor == 0)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
