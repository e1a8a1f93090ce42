"""Ties each public function to the call that it makes, for `plan` and its kin to look into."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from convkern.ops.call import Call
from convkern.ops.dispatch import run
from convkern.runtime.libraries import Array
from convkern.tuning.options import current_options

P = ParamSpec("P")

_calls: dict[Callable[..., Array], Callable[..., Call]] = {}


def public(make_call: Callable[P, Call]) -> Callable[P, Array]:
    """Turns a function that makes a `Call` into one that runs it."""

    @wraps(make_call)
    def function(*args: P.args, **kwargs: P.kwargs) -> Array:
        return run(make_call(*args, **kwargs), current_options())

    signature = inspect.signature(make_call).replace(return_annotation=Array)
    function.__signature__ = signature  # type: ignore[attr-defined]
    _calls[function] = make_call
    return function


def is_public(function: object) -> bool:
    """Whether it is one of the library's operations. Other callables need not be hashable."""
    return any(function is known for known in _calls)


def call_of(function: Callable[..., Array], *args: Any, **kwargs: Any) -> Call:
    """The call that `function(*args, **kwargs)` would run."""
    if not is_public(function):
        names = ", ".join(known.__name__ for known in _calls)
        raise TypeError(f"the function must be one of convkern's {names}; got {function!r}")
    return _calls[function](*args, **kwargs)
