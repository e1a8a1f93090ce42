"""From a call to the routine that is exported for it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from convkern.arch.target import H100, Target
from convkern.export.routine import Routine, Scalar
from convkern.ir.algorithm import Algorithm
from convkern.ir.expression import scalar_name
from convkern.ir.plan import LaunchPlan
from convkern.jit.render import lower
from convkern.ops import fusion, host_epilogue
from convkern.ops.call import Call
from convkern.ops.dispatch import effective
from convkern.runtime import driver
from convkern.runtime.libraries.base import aligned
from convkern.tuning import heuristic, winners
from convkern.tuning.options import Options


def usual_target() -> Target:
    return driver.device(0).target if driver.gpu_count() else H100


def chosen(call: Call, target: Target, options: Options) -> Routine:
    """The stored winner or else the untuned choice, with kernels for the call's own sizes."""
    task = call.describe().problem, target, effective(call, options)
    if winner := winners.recall(*task):
        algorithm, program = winner
    else:
        algorithm = heuristic.favourite(*task)
        program = heuristic.build(algorithm, *task[:2])
    return of_plan(call, target, algorithm, lower(program))


def of_plan(call: Call, target: Target, algorithm: Algorithm, plan: LaunchPlan) -> Routine:
    """Its caller passes only the arrays and numbers that some kernel takes."""
    description = call.describe()
    problem, results = description.problem, description.results
    if not plan.kernels:
        raise ValueError(f"there is nothing to export: the result has shape {results[0].shape}")
    taken = {name for kernel in plan.kernels for name in kernel.arrays}
    taken |= {each.array for kernel in plan.kernels for each in kernel.maps}
    taken &= {*call.operation.inputs}
    inputs = tuple(tensor for name, tensor in call.tensors().items() if name in taken)
    for tensor in (*inputs, *results):
        aligned(tensor)  # A NumPy array need not be, but no kernel could read it.
    in_place = ((a.name, b.name) for a in inputs for b in results if problem.may_coincide(a, b))
    dtypes = dict(scalar for kernel in plan.kernels for scalar in kernel.scalars)
    names = [*map(scalar_name, range(len(call.scalars)))]
    labels = ("alpha", "beta") if problem.epilogue.scaled else names
    scalars = {
        name: Scalar(label, dtypes[name], value)
        for name, label, value in zip(names, labels, call.scalars, strict=True)
        if name in dtypes
    }
    return Routine(problem.kind, target, algorithm, plan, inputs, results, (*in_place,), scalars)


def describer(call: Call) -> Callable[[], Call]:
    """What gives a call as a GPU would get it, and keeps none of its arrays alive.

    The call is an adopted one, or one whose epilogue runs on the host and so is yet to be traced.
    """
    if not host_epilogue.applies(call):
        arrays = (*map(call.tensors().get, call.operation.arrays),)
        described = replace(call, arrays=arrays, loans=())
        return lambda: described
    remake_arrays, remake_operands = _remaker(call.arrays), _remaker((*call.operands,))
    bare = replace(call, arrays=(), operands=())
    return lambda: fusion.traced(replace(bare, arrays=remake_arrays(), operands=remake_operands()))


def _remaker(value: Any) -> Callable[[], Any]:
    """What makes a value again, with blank arrays of the same shapes and strides."""
    if isinstance(value, tuple):
        parts = [*map(_remaker, value)]
        return lambda: tuple(part() for part in parts)
    if not isinstance(value, np.ndarray):
        return lambda: value
    low, high = byte_bounds(value)
    shape, dtype, start, strides = value.shape, value.dtype, value.ctypes.data - low, value.strides
    return lambda: np.ndarray(shape, dtype, np.zeros(high - low, np.uint8), start, strides)
