"""On NumPy arrays, an epilogue is simply called."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np

from convkern.ir.dtype import ALL_DTYPES
from convkern.ir.problem import GemmProblem
from convkern.ir.tracing import is_number
from convkern.ops import fusion
from convkern.ops.arguments import check_is_real
from convkern.ops.call import Call, Description, Operation
from convkern.runtime.libraries import Array, library_of


def applies(call: Call) -> bool:
    return call.epilogue is not None and isinstance(call.arrays[0], np.ndarray)


def unrounded(call: Call) -> Call:
    """The call that gives the epilogue's `y`, once the operands are known to fit that."""
    plain = replace(fusion.without_epilogue(call), operation=_unrounded(call.operation))
    y = plain.adopted().describe().result.shape
    for i, operand in enumerate(call.operands):
        if not is_number(operand):
            _check_is_on_the_host(name := f"operands[{i}]", operand)
            fusion.check_operand(name, operand.shape, y)
    return plain


def run(call: Call, run_plain: Callable[[Call], Array]) -> Array:
    assert call.epilogue
    y = run_plain(unrounded(call))
    with np.errstate(all="ignore"):  # NaN and infinity are results like any other.
        returned = call.epilogue(y, *call.operands)
    if call.out is None:
        return returned
    results = returned if isinstance(returned, tuple) else (returned,)
    outs = fusion.outs_of(call, len(results), isinstance(returned, tuple))
    results = (*map(np.array, results),)  # One may be an operand that is also an `out`.
    for (name, out), result in zip(outs.items(), results, strict=True):
        _check_is_on_the_host(name, out)
        library = library_of(type(out))
        assert library
        fusion.check_out(library.describe(name, out, ALL_DTYPES), result.dtype.name, result.shape)
    for out, result in zip(outs.values(), results, strict=True):
        out[...] = result
    return call.out


def _check_is_on_the_host(name: str, array: Array) -> None:
    if not (isinstance(array, np.ndarray) and library_of(type(array))):
        raise TypeError(f"{name} must be a NumPy array too, got {type(array).__name__}")


@cache
def _unrounded(plain: Operation) -> Operation:
    def describe(*arguments: Any) -> Description:
        description = plain.describe(*arguments)
        problem = cast(GemmProblem, description.problem)
        check_is_real("epilogue", problem.dtype)
        wide = problem.with_result(problem.result.widened())
        return replace(description, problem=wide, result=description.result.widened())

    return replace(plain, describe=describe)
