"""The functions of one, two and three spatial axes, each made from one definition."""

from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType, MethodType
from typing import Any, Concatenate, ParamSpec, TypeVar

from convkern.ir.tensor import Tensor
from convkern.ops.arguments import check_rank
from convkern.ops.conv.layouts import layouts_of

P = ParamSpec("P")
R = TypeVar("R")

RANKS = (1, 2, 3)
CHANNELS_FIRST = {rank: layouts_of(rank)[0] for rank in RANKS}
"""The default layouts."""


def bind_rank(name: str, generic: Callable[Concatenate[int, P], R], rank: int) -> Callable[P, R]:
    """`generic` with its first argument bound, and the name, docstring and `layout` of that rank.

    `name` has a field for the rank. The docstring may have those of `_words_of`.
    """
    return MethodType(_copy_for(name, generic, rank), rank)


def of_each_rank(name: str, generic: Callable[Concatenate[int, P], R]) -> list[Callable[P, R]]:
    """As `bind_rank`, but plain functions, which can be pickled and traced."""
    return [_as_function(_copy_for(name, generic, rank), rank) for rank in RANKS]


def check_ranks(name: str, rank: int, filters: Tensor | None, *images: Tensor) -> None:
    """Refuses arrays of another rank, naming the function for them. `name` is as in `bind_rank`.

    The filters come first, as images may lack their batch axis and so fit two ranks.
    """
    if filters:
        check_rank(filters, rank + 2, hint=_hint(name, filters, filters.ndim - 2))
    for each in images:
        fitting = 1 if each.ndim == 2 else each.ndim - 2
        check_rank(each, rank + 1, rank + 2, hint=_hint(name, each, fitting))


def _copy_for(name: str, generic: Callable[..., R], rank: int) -> Callable[..., R]:
    copy = FunctionType(generic.__code__, generic.__globals__, None, generic.__defaults__)
    copy.__name__ = copy.__qualname__ = name.format(rank)
    copy.__doc__ = generic.__doc__ and generic.__doc__.format_map(_words_of(rank))
    copy.__kwdefaults__ = {**(generic.__kwdefaults__ or {}), "layout": CHANNELS_FIRST[rank]}
    copy.__annotations__ = {key: t for key, t in generic.__annotations__.items() if key != "rank"}
    return copy


def _as_function(copy: Callable[..., R], rank: int) -> Callable[..., R]:
    axes = "DHW"[-rank:]  # `torch.compile` would make a symbol of an int in a closure.

    def function(*args: Any, **kwargs: Any) -> R:
        return copy(len(axes), *args, **kwargs)

    # With one code object, all would share its limit on recompilations.
    function.__code__ = function.__code__.replace(co_name=copy.__name__)
    return update_wrapper(function, MethodType(copy, rank))


def _hint(name: str, tensor: Tensor, rank: int) -> str:
    return f"; {name.format(rank)} takes {tensor.ndim} axes" if rank in RANKS else ""


def _words_of(rank: int) -> dict[str, object]:
    first, last = layouts_of(rank)
    return {"rank": rank, "first": first, "last": last, "taps": "TRS"[-rank:]}
