"""All that the compiled graph's operator does, in a form that outlives the process."""

import ast
import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from convkern.ir import special
from convkern.ir.dtype import DTYPES
from convkern.torch.geometry import Geometry
from convkern.tuning.options import Options

Direction = Literal["forward", "grad_input", "grad_weight"]


class Result(NamedTuple):
    dtype: str
    is_reduced: bool = False
    """It then has one element for each channel."""


class Recipe(NamedTuple):
    """As a string it is an argument of the operator, and so a part of Inductor's cache keys."""

    direction: Direction
    """The first two tensors are `x` and `w`, `dy` and `w`, or `x` and `dy`. Operands follow."""
    geometry: Geometry
    options: Options
    channels_last: bool
    results: tuple[Result, ...]
    epilogue: str = ""
    """The source of any function of the convolution's result and the operands."""

    def __str__(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @staticmethod
    @lru_cache(1024)
    def parse(text: str) -> "Recipe":
        direction, geometry, options, last, results, epilogue = _frozen(json.loads(text))
        results = (*map(Result._make, results),)
        return Recipe(direction, Geometry(*geometry), Options(*options), last, results, epilogue)


def _frozen(each: Any) -> Any:
    return (*map(_frozen, each),) if isinstance(each, list) else each


_OF_NUMPY = "abs cos exp expm1 inf log log1p maximum minimum nan sin sqrt tanh where"
_NAMES = {name: getattr(np, name) for name in _OF_NUMPY.split()}
_NAMES |= {"erf": special.erf, "erfc": special.erfc}
_METHODS = "astype", "mean", "sum", "var"


@lru_cache(1024)
def function_of(source: str) -> Callable[..., Any]:
    """The function `epilogue` that the source defines. It can reach nothing but arithmetic."""
    tree = ast.parse(source)
    if any(isinstance(n, ast.Attribute) and n.attr not in _METHODS for n in ast.walk(tree)):
        raise ValueError(f"an epilogue has no methods but {', '.join(_METHODS)}, unlike {source!r}")
    names: dict[str, Any] = {"__builtins__": {}, **_NAMES}
    # Only the types in use, since bfloat16 needs a package that may be missing.
    names |= {label: dtype.numpy.type for label, dtype in DTYPES.items() if label in source}
    exec(compile(tree, "<epilogue>", "exec"), names)
    return names["epilogue"]  # type: ignore[no-any-return]
