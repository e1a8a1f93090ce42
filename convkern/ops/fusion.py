"""A call with an `epilogue`, as a plain call of further arrays, scalars and results."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import combinations
from typing import Any, cast

import numpy as np

from convkern.ir.dtype import DType
from convkern.ir.epilogue import TOTALS
from convkern.ir.expression import Expression, Reduction, Result
from convkern.ir.problem import GemmProblem
from convkern.ir.tensor import Tensor
from convkern.ir.tracing import Trace, dtype_of, is_number
from convkern.ops.arguments import broadcast_shape, check_is_real, result_tensor
from convkern.ops.call import FIRST, Call, Description, Operation
from convkern.runtime.libraries import Array, Shape

REMEMBERED = 1024

_shapes: dict[Hashable, Shape] = {}


def traced(call: Call) -> Call:
    """It calls the epilogue every time, so that nothing which that has captured is ever stale.

    The call's arrays may also be descriptions.
    """
    if not call.is_fused:
        return call
    plain = without_epilogue(call)
    if call.epilogue is None:
        return replace(call, operands=())
    trace = Trace(partial(_shape_of_y, plain))
    trace.bakes_relu = not any(type(each) is int for each in call.operands)
    y = trace.value("y", _accumulator(plain))
    values = [each if is_number(each) else trace.operand(each) for each in call.operands]
    expression = trace.expression(call.epilogue(y, *values))
    given = {id(each): f"operands[{i}]" for i, each in enumerate(call.operands)}
    names = (given.get(id(a), f"the epilogue's array {i}") for i, a in enumerate(trace.arrays))
    outs = outs_of(call, len(expression.results), expression.is_tuple)
    operation = _fused(call.operation, expression, (*names,), (*outs,))
    arrays = *plain.inputs, *trace.arrays, *outs.values()
    return Call(operation, arrays, call.settings, call.precision, call.algorithm, (*trace.scalars,))


def without_epilogue(call: Call) -> Call:
    """The call that gives the epilogue's `y`. It checks what it leaves out."""
    if not isinstance(call.operands, tuple | list):
        raise TypeError(f"operands must be a tuple, not {type(call.operands).__name__}")
    if not (callable(call.epilogue) or (call.epilogue is None and not call.operands)):
        raise TypeError(f"epilogue must be a function of y and the operands, not {call.epilogue!r}")
    return Call(call.operation, (*call.inputs, None), call.settings, call.precision, call.algorithm)


def outs_of(call: Call, results: int, is_tuple: bool) -> dict[str, Array]:
    """The name of each result, with its array or None."""
    names = [f"out[{i}]" for i in range(results)] if is_tuple else ["out"]
    if (out := call.arrays[-1]) is None:
        return dict.fromkeys(names)
    outs = out if isinstance(out, tuple) else (out,)
    if len(outs) != results or is_tuple != isinstance(out, tuple) or any(o is None for o in outs):
        wanted = f"a tuple of {results} arrays" if is_tuple else "one array"
        raise ValueError(f"out must be {wanted}, as that is what the epilogue returns")
    for i, j in combinations(range(results), 2):
        if outs[i] is outs[j]:
            raise ValueError(f"{names[i]} and {names[j]} are the same array")
    return dict(zip(names, outs, strict=True))


def check_operand(name: str, shape: Shape, y: Shape) -> None:
    if broadcast_shape(shape, y) != y:
        raise ValueError(f"{name}, of shape {shape}, does not broadcast to y's shape {y}")


def check_out(out: Tensor, dtype: str, shape: Shape) -> None:
    if out.dtype.label != dtype:
        raise TypeError(
            f"{out.name} has dtype {out.dtype.label} but the epilogue returns {dtype}, "
            "and nothing is cast"
        )
    result_tensor(out, out.dtype, shape)


def _accumulator(plain: Call) -> DType:
    with suppress(TypeError):
        if (dtype := dtype_of(plain.arrays[0])).is_float:
            return dtype.accumulator
    accumulator = plain.adopted().describe().problem.accumulator  # It says what is wrong.
    check_is_real("epilogue", accumulator)
    return accumulator


def _shape_of_y(plain: Call) -> Shape:
    plain = plain if isinstance(plain.arrays[0], Tensor) else plain.adopted()
    shapes = (array is not None and (*array.shape,) for array in plain.arrays)
    if (shape := _shapes.get(key := (plain.operation, repr(plain.settings), *shapes))) is None:
        if len(_shapes) > REMEMBERED:
            _shapes.clear()
        shape = _shapes[key] = plain.describe().result.shape
    return shape


@lru_cache(REMEMBERED)
def _fused(
    plain: Operation, function: Expression, operands: tuple[str, ...], outs: tuple[str, ...]
) -> Operation:
    def describe(*arguments: Any) -> Description:
        first, second = len(plain.inputs), len(plain.inputs) + len(operands)
        end = second + len(outs)
        y = plain.describe(*arguments[:first], None, *arguments[end:])
        given = dict(zip(outs, arguments[second:end], strict=True))
        return _describe(y, function, arguments[first:second], given)

    arrays = *plain.inputs, *operands, *outs
    return Operation(describe, arrays, plain.required, plain.precision, len(plain.inputs))


def _describe(
    plain: Description,
    function: Expression,
    operands: Sequence[Tensor],
    outs: dict[str, Tensor | None],
) -> Description:
    y, problem = plain.result, cast(GemmProblem, plain.problem)
    for operand in operands:
        check_operand(operand.name, operand.shape, y.shape)
    results, views = [], []
    for (name, out), result in zip(outs.items(), function.results, strict=True):
        _check_result(result, function, operands, plain)
        new = replace(_like(result.reduction, plain), name=name, dtype=result.dtype)
        if out:
            check_out(out, new.dtype.label, new.shape)
        results.append(tensor := out or new)
        views.append(_by_channel(tensor, plain) if result.reduction else plain.view(tensor))
    channels = None
    if any(result.reduction for result in function.results):
        strides = tuple(int(axis == plain.channel_axis) for axis in range(y.ndim))
        channels = _broadcast(Tensor(TOTALS, DType.FLOAT64, y.shape, strides), plain)
    epilogue = replace(
        problem.epilogue,
        function=function,
        operands=(*(_broadcast(operand, plain) for operand in operands),),
        results=(*views,),
        channels=channels,
    )
    bundle = tuple if function.is_tuple else FIRST
    return Description(problem.with_epilogue(epilogue), results[0], (*results[1:],), bundle)


def _check_result(
    result: Result, function: Expression, operands: Sequence[Tensor], plain: Description
) -> None:
    y, steps = plain.result.shape, function.needed_by(result.step).values()
    shapes = [operands[int(step.key)].shape for step in steps if step.op == "operand"]
    shape = np.broadcast_shapes(*shapes, *(y for step in steps if step.op == "y"))
    verb = f"takes the .{result.reduction.kind} of" if result.reduction else "returns"
    if shape != y:
        raise ValueError(f"the epilogue {verb} an array of shape {shape}, and not y's shape {y}")
    if result.reduction:
        axes, wanted = result.reduction.axes, [i for i in range(len(y)) if i != plain.channel_axis]
        given = range(len(y)) if axes is None else (i + len(y) * (i < 0) for i in axes)
        if not y or sorted(given) != wanted:
            raise ValueError(
                f"the epilogue {verb} axis={axes}, but can reduce only over every axis "
                f"but the channel: {(*wanted,)}"
            )


def _like(reduction: Reduction | None, plain: Description) -> Tensor:
    """A new result, but for its name and its type."""
    y, axis = plain.result, plain.channel_axis
    if not reduction:
        return y
    kept = [size if i == axis else 1 for i, size in enumerate(y.shape)]
    return Tensor.dense("", y.dtype, kept if reduction.keepdims else [y.shape[axis]])


def _broadcast(tensor: Tensor, plain: Description) -> Tensor:
    """The view with the problem's axes, which has no stride along one of length 1."""
    view = plain.view(tensor.broadcast_to(plain.result.shape))
    return view.broadcast_to(view.shape)


def _by_channel(tensor: Tensor, plain: Description) -> Tensor:
    return tensor.transpose(plain.channel_axis if tensor.ndim > 1 else 0)
