"""From the arguments of `convkern.signal` to a `Filter`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convkern.cpu.tiling import Shape
from convkern.ir.dtype import EVERY_DTYPE, DType
from convkern.ir.filter import Arithmetic, Boundary
from convkern.ir.tensor import Tensor
from convkern.ops.arguments import result_tensor
from convkern.ops.call import Description, Operation
from convkern.ops.filter.call import FilterCall
from convkern.ops.filter.problem import Filter
from convkern.runtime.libraries import Array

MODES = "full", "same", "valid"
BOUNDARIES = {"fill": Boundary.CONSTANT, "pad": Boundary.CONSTANT}
BOUNDARIES |= dict.fromkeys(("wrap", "circular"), Boundary.WRAP)
BOUNDARIES |= dict.fromkeys(("symm", "symmetric"), Boundary.REFLECT)


@dataclass(frozen=True)
class Request:
    mode: str
    convolves: bool
    boundary: Boundary | None = None
    """That of a 2-D function. None pads with zeros, and lets either array be the filter."""

    def spans(self, first: Shape, second: Shape) -> list[range]:
        """The part of the full result that the mode keeps, along each axis."""
        pairs = [*zip(first, second, strict=True)]
        if self.mode == "full":
            return [range(n + m - 1) for n, m in pairs]
        if self.mode == "same":  # `correlate2d` alone centres an even filter one later.
            is_late = self.boundary is not None and not self.convolves
            return [range(start := (m - 1 + is_late) // 2, start + n) for n, m in pairs]
        if any(n < m for n, m in pairs) and any(n > m for n, m in pairs):
            raise ValueError(
                f'in mode "valid", one of the shapes {first} and {second} must hold the other'
            )
        return [range(min(pair) - 1, max(pair)) for pair in pairs]


def direct(in1: Array, in2: Array, request: Request, fillvalue: Any = None) -> FilterCall:
    fill = (0, 0) if fillvalue is None else _fill(fillvalue, np.result_type(in1.dtype, in2.dtype))
    if fill[1] and in1.dtype.kind != "c":
        in1 = in1.astype(np.result_type(in1.dtype, in2.dtype))
    return FilterCall(_FILTER, (in1, in2), (request,), scalars=fill)


def _fill(fillvalue: Any, dtype: np.dtype[Any]) -> tuple[float, float]:
    """The two parts of the fill, once it has the result's type."""
    value = np.asarray(fillvalue.get() if hasattr(fillvalue, "get") else fillvalue)
    if value.size != 1:
        raise ValueError(f"fillvalue must be one number, not {value!r}")
    if value.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"fillvalue is complex, but the result has dtype {dtype}")
    value = value.astype(dtype)
    if dtype.kind in "fc":
        return value.real.item(), value.imag.item()
    return value.astype(np.int64).item(), 0


def _describe(in1: Tensor, in2: Tensor, request: Request) -> Description:
    """The smaller array is the filter, unless `in1` has a boundary that the result may reach."""
    spans = request.spans(in1.shape, in2.shape)
    dtype = EVERY_DTYPE[np.result_type(in1.dtype.numpy, in2.dtype.numpy).name]
    result = result_tensor(None, dtype, [*map(len, spans)])
    swaps = in2.size > in1.size and (request.boundary is None or request.mode == "valid")
    x, w = (in2, in1) if swaps else (in1, in2)
    before = [taps - 1 - span.start for taps, span in zip(w.shape, spans, strict=True)]
    real = dtype.real.accumulator
    if not real.is_float:
        real = DType.UINT64 if dtype.itemsize > 4 else DType.UINT32
    boundary = request.boundary or Boundary.CONSTANT
    problem = Filter(x, w, result, (*before,), boundary, Arithmetic(real))
    if request.convolves:
        return Description(replace(problem, reverses="w"), result)
    if swaps:  # The lags then run the other way.
        before = [span.stop - size for size, span in zip(x.shape, spans, strict=True)]
        problem = replace(problem, before=(*before,), reverses="out")
    if dtype.is_complex:  # SciPy's `correlate2d` conjugates the filter, whichever array that is.
        is_image = swaps and request.boundary is None
        problem = replace(problem, arithmetic=Arithmetic(real, "x" if is_image else "w"))
    return Description(problem, result)


_FILTER = Operation(_describe, ("in1", "in2"), required=2)
