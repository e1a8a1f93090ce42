"""The functions of one, two and three spatial axes, each made from one definition."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Concatenate, ParamSpec, TypeVar

from convkern.ir.tensor import Tensor
from convkern.ops.arguments import check_rank
from convkern.ops.conv.layouts import layouts_of

P = ParamSpec("P")
R = TypeVar("R")

RANKS = (1, 2, 3)


def bind_rank(name: str, generic: Callable[Concatenate[int, P], R], rank: int) -> Callable[P, R]:
    """`generic` with its first argument bound, and the name, docstring and `layout` of that rank.

    `name` has a field for the rank. The docstring may have those of `_words_of`.
    """
    function = FunctionType(generic.__code__, generic.__globals__, None, generic.__defaults__)
    function.__name__ = function.__qualname__ = name.format(rank)
    function.__doc__ = generic.__doc__ and generic.__doc__.format_map(_words_of(rank))
    function.__kwdefaults__ = {**(generic.__kwdefaults__ or {}), "layout": layouts_of(rank)[0]}
    function.__annotations__ = {k: v for k, v in generic.__annotations__.items() if k != "rank"}
    return MethodType(function, rank)


def check_ranks(name: str, rank: int, filters: Tensor | None, *images: Tensor) -> None:
    """Refuses arrays of another rank, naming the function for them. `name` is as in `bind_rank`.

    The filters come first, as images may lack their batch axis and so fit two ranks.
    """
    if filters:
        check_rank(filters, rank + 2, hint=_hint(name, filters, filters.ndim - 2))
    for each in images:
        fitting = 1 if each.ndim == 2 else each.ndim - 2
        check_rank(each, rank + 1, rank + 2, hint=_hint(name, each, fitting))


def _hint(name: str, tensor: Tensor, rank: int) -> str:
    return f"; {name.format(rank)} takes {tensor.ndim} axes" if rank in RANKS else ""


def _words_of(rank: int) -> dict[str, object]:
    first, last = layouts_of(rank)
    return {"rank": rank, "first": first, "last": last, "taps": "TRS"[-rank:]}
