"""Checks that the operations share. Each error names the argument and its value."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import zip_longest
from numbers import Integral
from typing import Any, cast

import numpy as np

from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor

INTEGER_LIMIT = 2**31
"""Kernels hold strides, paddings and the like in 32 bits."""


def without_arrays(value: Any) -> Any:
    """A setting with each NumPy array in it as a list, or as a number if that has no axes."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list):
        return [without_arrays(entry) for entry in value]
    return tuple(map(without_arrays, value)) if isinstance(value, tuple) else value


def integer(name: str, value: object, minimum: int, whole: object = None) -> int:
    """`value` as a plain int. NumPy's integers pass; bools and floats do not.

    If it is an entry of an argument, an error shows the `whole` of that.
    """
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if is_integer and minimum <= (number := int(cast(int, value))) < INTEGER_LIMIT:
        return number
    subject = name if whole is None else f"each entry of {name} {whole!r}"
    if not is_integer:
        raise TypeError(f"{subject} must be an integer, not {value!r}")
    raise ValueError(f"{subject} must be at least {minimum} and below 2**31, not {value}")


def integers(name: str, value: object, count: int, minimum: int) -> tuple[int, ...]:
    """`count` integers, given one by one or as one for all."""
    value = without_arrays(value)
    if not isinstance(value, (tuple, list)):
        return (integer(name, value, minimum),) * count
    if len(value) != count:
        raise ValueError(f"{name} must be an integer or a sequence of {count}, not {value!r}")
    return tuple(integer(name, entry, minimum, value) for entry in value)


def shape_of(name: str, value: object) -> tuple[int, ...]:
    if not isinstance(value := without_arrays(value), (tuple, list)):
        raise TypeError(f"{name} must be a sequence of integers, not {value!r}")
    return integers(name, value, len(value), minimum=0)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_rank(tensor: Tensor, *ranks: int, hint: str = "") -> None:
    if tensor.ndim not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise ValueError(f"{tensor.name} must have {allowed} axes, not shape {tensor.shape}{hint}")


def check_shape(tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        raise ValueError(f"{tensor.name} must have shape {tuple(shape)}, not {tensor.shape}")


def broadcast_shape(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """The shape that both broadcast to, if there is one."""
    pairs = list(zip_longest(reversed(first), reversed(second), fillvalue=1))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        return None
    return tuple(n if m == 1 else m for m, n in reversed(pairs))


def check_same_dtype(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other and other.dtype is not first.dtype:
            raise TypeError(
                f"{other.name} has dtype {other.dtype.label} but {first.name} has dtype "
                f"{first.dtype.label}, and nothing is cast"
            )


def check_is_real(name: str, dtype: DType) -> None:
    """For an argument that works on real values only."""
    if dtype.is_complex:
        raise TypeError(
            f"{name} must be None for {dtype.label} arrays, as it takes only real values: "
            "apply it to the result instead"
        )


def result_tensor(
    out: Tensor | None, dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None
) -> Tensor:
    """`out` if it can hold a result of this shape, or a new dense tensor if there is no `out`."""
    if out is None:
        return Tensor.dense("out", dtype, shape, order)
    check_shape(out, shape)
    if _may_overlap_itself(out):
        raise ValueError(
            f"{out.name} must not have elements that overlap each other, "
            f"but has shape {out.shape} and strides of {out.strides} elements"
        )
    return out


def with_dense_unit_axes(tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """The same view, with each axis of length 1 strided as in a dense tensor of that order.

    Libraries report any stride for such an axis, which would make equal problems differ.
    """
    dense = Tensor.dense(tensor.name, tensor.dtype, tensor.shape, order)
    axes = zip(tensor.shape, tensor.strides, dense.strides, strict=True)
    return replace(tensor, strides=tuple(usual if n == 1 else own for n, own, usual in axes))


def _may_overlap_itself(tensor: Tensor) -> bool:
    """False if each axis steps past all of the finer ones, as in any slice of a dense array."""
    if not tensor.size:
        return False
    reach = 0
    for stride, size in sorted(zip(map(abs, tensor.strides), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False
