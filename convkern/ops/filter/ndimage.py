"""From the arguments of `convkern.ndimage` to a `Filter`. Errors have SciPy's types."""

import operator
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convkern.ir.dtype import EVERY_DTYPE, DType
from convkern.ir.filter import EPSILON, Arithmetic, Boundary
from convkern.ir.tensor import Tensor
from convkern.ops.arguments import result_tensor
from convkern.ops.call import Description, Operation
from convkern.ops.filter import call
from convkern.ops.filter.problem import Filter
from convkern.runtime.libraries import Array

BOUNDARIES = {boundary.name.lower(): boundary for boundary in Boundary} | {
    "grid-constant": Boundary.CONSTANT,
    "grid-mirror": Boundary.REFLECT,
    "grid-wrap": Boundary.WRAP,
}
_BITS = {DType.BOOL: 1, DType.FLOAT16: 11, DType.FLOAT32: 24}
"""The significant bits of the types that have fewer than their size suggests."""


@dataclass(frozen=True)
class Window:
    """How the weights lie over the input."""

    axes: tuple[int, ...]
    """The axes of the input that those of the weights go along, in ascending order."""
    origins: tuple[int, ...]
    boundary: Boundary
    convolves: bool = False
    is_line: bool = False
    """Whether it follows `correlate1d`, which skips no weight and has an order of its own."""


def apply(x: Array, w: Array, output: Any, window: Window, cval: Any) -> Array:
    """`output` is an array or a dtype, as `output_for` gives it."""
    out, dtype = (None, output) if isinstance(output, np.dtype) else (output, output.dtype)
    arrays, settings = (x, w, out), (dtype, window)
    return call.run(call.FilterCall(_FILTER, arrays, settings, scalars=fill_for(x, cval)))


def fill_for(x: Array, cval: Any) -> tuple[float, float]:
    if x.dtype.kind != "c" and not isinstance(cval, int | float) and np.iscomplexobj(cval):
        raise ValueError(f"cval must be real, as input is, not {cval!r}")
    fill = complex(cval)
    return fill.real, fill.imag


def output_for(output: Any, x: Array, is_complex: bool) -> Any:
    """The array that the caller has given for the result, or else the dtype of a new one."""
    if output is None:
        output = np.promote_types(x.dtype, np.complex64 if is_complex else x.dtype)
    elif isinstance(output, type | np.dtype):
        if (output := np.dtype(output)).kind != "c" and is_complex:
            warnings.warn(f"the result is complex, so output={output} is promoted", stacklevel=4)
            output = np.promote_types(output, np.complex64)
    elif isinstance(output, str):
        output = np.dtype(output)
    elif not isinstance(output, call.module_of(x).ndarray):
        raise TypeError(f"output must be a dtype or an array like input, not {type(output)}")
    elif output.shape != x.shape:
        raise RuntimeError(f"output must have shape {x.shape}, not {output.shape}")
    dtype = output if isinstance(output, np.dtype) else output.dtype
    call.check_dtype("ndimage", "output", dtype)
    if np.float16 in (x.dtype, dtype):
        raise call.not_covered("ndimage", "an input or an output of float16")
    if is_complex and dtype.kind != "c":
        raise RuntimeError(f"the result is complex, but output has dtype {dtype}")
    return output


def boundary_of(mode: object) -> Boundary:
    if not isinstance(mode, str) or mode not in BOUNDARIES:
        raise RuntimeError(f"mode must be one of {', '.join(map(repr, BOUNDARIES))}, not {mode!r}")
    return BOUNDARIES[mode]


def axes_of(axes: Any, ndim: int) -> tuple[int, ...]:
    """The axes counted from the front. None stands for all."""
    if axes is None:
        return (*range(ndim),)
    given = axes if isinstance(axes, Iterable) else [axes]
    return np.lib.array_utils.normalize_axis_tuple([*given], ndim, "axes")


def for_each_axis(name: str, value: Any, axes: Sequence[int]) -> list[Any]:
    if isinstance(value, str) or not np.iterable(value):
        return [value] * len(axes)
    if len(values := [*value]) != len(axes):
        raise RuntimeError(f"{name} must be one value or a sequence of {len(axes)}, not {value!r}")
    return values


def window_over(x: Array, axes: Any, origin: Any, mode: object, convolves: bool) -> Window:
    """As in SciPy, the origins go with `axes` as given only if those leave some axis out."""
    axes = axes_of(axes, x.ndim)
    origins = [*map(operator.index, for_each_axis("origin", origin, axes))]
    if len(axes) < x.ndim:
        origins = [each for _, each in sorted(zip(axes, origins, strict=True))]
    return Window((*sorted(axes),), (*origins,), boundary_of(mode), convolves)


def line_along(axis: int, mode: object, origin: int = 0, convolves: bool = False) -> Window:
    return Window((axis,), (operator.index(origin),), boundary_of(mode), convolves, is_line=True)


def _describe(
    x: Tensor, w: Tensor, out: Tensor | None, dtype: np.dtype[Any], window: Window
) -> Description:
    if w.ndim != len(window.axes) or not w.size:
        raise RuntimeError(
            f"weights must have {len(window.axes)} axes, none of them empty, not shape {w.shape}"
        )
    before = [0] * x.ndim
    for axis, taps, origin in zip(window.axes, w.shape, window.origins, strict=True):
        if not 0 <= (centre := taps // 2 + origin) < taps:
            low, high = -(taps // 2), (taps - 1) // 2
            raise ValueError(f"origin must be from {low} to {high} for {taps} taps, not {origin}")
        before[axis] = taps - 1 - centre if window.convolves else centre
    for axis in sorted({*range(x.ndim)} - {*window.axes}):
        w = w.unsqueeze(axis)
    viewed = result = result_tensor(out, EVERY_DTYPE[dtype.name], x.shape)
    if not x.ndim:
        x, w, viewed, before = x.unsqueeze(0), w.unsqueeze(0), result.unsqueeze(0), [0]
    arithmetic = _arithmetic(x.dtype.real, w.dtype.real, result.dtype.real, window)
    if w.dtype.is_complex and not window.convolves:
        arithmetic = replace(arithmetic, conjugates="w")
    problem = Filter(x, w, viewed, (*before,), window.boundary, arithmetic)
    return Description(replace(problem, reverses="w" if window.convolves else None), result)


def _arithmetic(x: DType, w: DType, out: DType, window: Window) -> Arithmetic:
    """An integer result repeats SciPy's sum in float64 to the bit, as truncation shows them all."""
    x_bits, w_bits = (_BITS.get(each, 8 * each.itemsize) for each in (x, w))
    has_fill = window.boundary is Boundary.CONSTANT
    real = DType.FLOAT32 if out is DType.FLOAT32 and x_bits <= 24 else DType.FLOAT64
    arithmetic = Arithmetic(real)
    if not window.is_line:  # A zero needs no skipping where all pixels are finite.
        arithmetic = Arithmetic(real, negligible=EPSILON, skips_zeros=x.is_float or has_fill)
    if out.is_float:
        return arithmetic
    are_exact = x_bits + w_bits <= 53 and not (has_fill or window.is_line)
    order = "line" if window.is_line else "taps"
    return replace(arithmetic, order=order, rounds_products=not are_exact)  # type: ignore[arg-type]


_FILTER = Operation(_describe, ("input", "weights", "out"), required=2)
