"""Runs a function that is written for NumPy on stand-ins, which note each step with its type."""

from collections.abc import Callable
from functools import cache
from operator import index
from typing import Any, NoReturn

import numpy as np

from convkern.ir.dtype import ALL_DTYPES, DType
from convkern.ir.expression import UFUNCS, Expression, Reduction, Result, Step

MOST_RESULTS = 4
_PYTHONS = frozenset((bool, int, float))
_FOR_FLOATS = frozenset(("power", "reciprocal", "fmod"))
_ROUNDINGS = frozenset(("floor", "ceil", "trunc"))
_WHAT_WORKS = "An epilogue takes operators, NumPy's real ufuncs, np.where, np.clip and .astype"

Kind = DType | type
"""All that promotion looks at: a type of NumPy's, or Python's int or float, which yield to it."""


class Trace:
    """The steps of one call of a function, and the arrays and numbers that they read."""

    def __init__(self, shape: Callable[[], tuple[int, ...]], bakes_numbers: bool = False) -> None:
        """Numbers become scalars, so that other values need no other kernel, unless it bakes them.

        `shape` gives that of `y`, if the function asks.
        """
        self.shape, self._bakes_numbers = shape, bakes_numbers
        self.bakes_relu = True
        """Whether the integer 0 in `np.maximum(y, 0)` is taken for a constant all the same."""
        self.steps: dict[Step, int] = {}
        self.arrays: list[Any] = []
        self.scalars: list[float] = []

    def value(self, op: str, dtype: DType, *inputs: int, key: float = 0) -> "Value":
        step = Step(op, dtype, inputs, key)
        return Value(self, self.steps.setdefault(step, len(self.steps)), dtype)

    def operand(self, array: Any) -> "Value":
        place = next((i for i, each in enumerate(self.arrays) if each is array), len(self.arrays))
        self.arrays[place : place + 1] = [array]
        value = self.value("operand", dtype_of(array), key=place)
        value.array = array
        return value

    def scalar(self, number: Any, dtype: DType) -> "Value":
        self.scalars.append(dtype.numpy.type(number).item())
        return self.value("scalar", dtype, key=len(self.scalars) - 1)

    def apply(self, op: str, dtype: DType, kinds: tuple[DType, ...], *arguments: Any) -> "Value":
        """A step whose arguments are first converted to their `kinds`."""
        return self.value(op, dtype, *map(self.step_of, arguments, kinds))

    def step_of(self, thing: Any, dtype: DType) -> int:
        if not isinstance(thing, Value):
            if not is_number(thing):
                thing = self.operand(thing)
            elif self._bakes_numbers:
                thing = self.value("constant", dtype, key=thing)
            else:
                thing = self.scalar(thing, dtype)
        if thing.trace is not self:
            raise ValueError("the epilogue uses a value that it kept from an earlier call")
        return int((thing if thing.kind is dtype else self.value("astype", dtype, thing.step)).step)

    def ufunc(self, ufunc: np.ufunc, *arguments: Any) -> "Value":
        name = ufunc.__name__
        if name not in UFUNCS:
            raise TypeError(f"the epilogue uses {name}, which convkern lacks. {_WHAT_WORKS}")
        kinds, dtype = _loop(ufunc, *map(_kind_of, arguments))
        if name == "power" and type(n := arguments[1]) in _PYTHONS and n in (2, 3, 4, 0.5, -1):
            return self._power(self.apply("positive", dtype, kinds, arguments[0]), n)
        if not dtype.is_float and name in _FOR_FLOATS:
            raise TypeError(f"the epilogue uses {name} on {dtype.label}: convert to a float first")
        if (
            name == "maximum"
            and type(zero := arguments[1]) is int
            and zero == 0
            and self.bakes_relu
        ):
            return self.apply(name, dtype, kinds, arguments[0], self.value("constant", dtype))
        is_idle = not dtype.is_float and name in _ROUNDINGS
        return self.apply("positive" if is_idle else name, dtype, kinds, *arguments)

    def expression(self, returned: object) -> Expression:
        results = returned if isinstance(returned, tuple) else (returned,)
        if not 0 < len(results) <= MOST_RESULTS:
            raise ValueError(f"an epilogue returns 1 to {MOST_RESULTS} arrays, not {len(results)}")
        found = (*map(self._result, results),)
        return Expression((*self.steps,), found, isinstance(returned, tuple))

    def _result(self, returned: object) -> Result:
        if isinstance(returned, Reduced) and returned.trace is self:
            return returned.result
        if isinstance(returned, Value):
            return Result(self.step_of(returned, returned.kind), returned.kind)
        raise TypeError(
            "an epilogue returns an array that it computes from y, or a tuple of them, "
            f"not {type(returned).__name__}"
        )

    def _power(self, x: "Value", exponent: float) -> "Value":
        """The general function would take some fifty instructions."""
        if exponent < 1:
            return self.ufunc(np.sqrt if exponent > 0 else np.reciprocal, x)
        wide = x.astype(x.kind.accumulator)
        square = wide * wide
        power: Value = square if exponent == 2 else square * (wide if exponent == 3 else square)
        return power.astype(x.kind)


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """An array within an epilogue."""

    __slots__ = ("array", "kind", "step", "trace")

    def __init__(self, trace: Trace, step: int, kind: DType) -> None:
        self.trace, self.step, self.kind = trace, step, kind
        self.array: Any = None
        """The operand that it stands for, if it is one."""

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.kind.numpy

    @property
    def shape(self) -> tuple[int, ...]:
        trace = self.trace
        leaves = Expression((*trace.steps,), ()).needed_by(self.step).values()
        shapes = [trace.arrays[int(each.key)].shape for each in leaves if each.op == "operand"]
        return np.broadcast_shapes(*shapes, *(trace.shape() for each in leaves if each.op == "y"))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def astype(self, dtype: Any, *, copy: bool = True) -> "Value":
        kind = dtype if isinstance(dtype, DType) else _known(dtype)
        if kind is self.kind and not copy:
            return self
        return Value(self.trace, self.trace.step_of(self, kind), kind)

    def clip(self, min: Any = None, max: Any = None) -> "Value":
        """It takes NumPy's names for its bounds."""
        kinds = (None if bound is None else _kind_of(bound) for bound in (min, max))
        clipped = self.astype(dtype := _promoted(np.clip, self.kind, *kinds))
        for op, bound in (("maximum", min), ("minimum", max)):
            if bound is not None:
                clipped = self.trace.apply(op, dtype, (dtype, dtype), clipped, bound)
        return clipped

    def round(self) -> "Value":
        is_integer = not (self.kind.is_float or self.kind is DType.BOOL)
        return self.astype(self.kind) if is_integer else self.trace.ufunc(np.rint, self)

    def sum(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> "Reduced":
        return Reduced(self, "sum", axis, dtype, 0, keepdims)

    def mean(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> "Reduced":
        return Reduced(self, "mean", axis, dtype, 0, keepdims)

    def var(
        self, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
    ) -> "Reduced":
        return Reduced(self, "var", axis, dtype, ddof, keepdims)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", [None])
        if method != "__call__" or options:
            what = f"{ufunc.__name__} with {', '.join(options)}=" if method == "__call__" else ""
            _refuse(what or f"{ufunc.__name__}.{method}")
        result = self.trace.ufunc(ufunc, *inputs)
        if out is None:
            return result
        if not isinstance(out, Value) or out.array is not None:
            raise TypeError(f"the epilogue writes to an operand with {ufunc.__name__}")
        if out.kind.is_float < result.kind.is_float:
            raise TypeError(f"the epilogue writes {result.kind.label} into {out.kind.label}")
        out.step = self.trace.step_of(result, out.kind)
        return out

    def __array_function__(self, function: Any, _: object, args: Any, kwargs: Any) -> Any:
        name, (first, *others) = function.__name__, args or [kwargs.pop("a")]
        if name == "where" and len(others) == 2:
            dtype = _promoted(np.where, DType.BOOL, *map(_kind_of, others))
            return self.trace.apply("where", dtype, (DType.BOOL, dtype, dtype), *args)
        if name not in ("astype", "clip", "mean", "round", "sum", "var"):
            _refuse(f"np.{name}")
        if not isinstance(first, Value):
            first = np.asarray(first) if is_number(first) else first
            first = Value(self.trace, self.trace.step_of(first, kind := dtype_of(first)), kind)
        keywords = {key.removeprefix("a_"): each for key, each in kwargs.items()}
        return getattr(first, name)(*others, **keywords)

    def __getitem__(self, key: Any) -> "Value":
        """An operand's view is another operand."""
        if self.array is None:
            _refuse("indexing")
        return self.trace.operand(self.array[key])

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "the epilogue branches on a value, as if, and, or, min and max do: "
            "use np.where, &, |, np.minimum or np.maximum"
        )

    def __array__(self, *_: object, **__: object) -> NoReturn:
        _refuse("a function that needs the numbers themselves, such as those of math")

    __float__ = __index__ = __iter__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f".{name}")


class Reduced(np.lib.mixins.NDArrayOperatorsMixin):
    """A sum, a mean or a variance. It is known only after the kernel, so it must be returned."""

    def __init__(
        self, value: Value, kind: str, axis: Any, dtype: Any, ddof: int, keepdims: bool
    ) -> None:
        asked = None if dtype is None else _known(dtype)
        result, terms = _reduced(kind, value.kind, asked), value.astype(asked or value.kind)
        if not result.is_float and value.kind.itemsize == 8 and not value.kind.is_float:
            raise TypeError(
                f"the epilogue sums {value.kind.label}, which would not be exact: "
                "sum a narrower integer, a bool or a float"
            )
        is_count = terms.kind is DType.BOOL and kind != "var"
        is_narrow = is_count or (result.is_float and result is not DType.FLOAT64)
        terms = terms.astype(DType.FLOAT32 if is_narrow else DType.FLOAT64)
        axes = None if axis is None else (*map(index, axis if isinstance(axis, tuple) else [axis]),)
        self.trace = value.trace
        self.result = Result(terms.step, result, Reduction(kind, axes, index(ddof), bool(keepdims)))

    def _use(self, *_: object, **__: object) -> NoReturn:
        assert self.result.reduction
        raise TypeError(
            f"the epilogue goes on from a .{self.result.reduction.kind}, which it can only return"
        )

    __array_ufunc__ = __array_function__ = __array__ = __bool__ = __getitem__ = astype = _use
    dtype = property(_use)


def is_number(thing: object) -> bool:
    on_the_host = isinstance(thing, np.generic | np.ndarray)
    return isinstance(thing, int | float) or (on_the_host and not np.ndim(thing))  # type: ignore[arg-type]


def dtype_of(array: Any) -> DType:
    if (dtype := getattr(array, "dtype", None)) is None:
        if not hasattr(array, "__cuda_array_interface__"):
            raise TypeError(
                f"an epilogue takes real numbers and arrays, not {type(array).__name__}"
            )
        dtype = array.__cuda_array_interface__["typestr"]
    return dtype if isinstance(dtype, DType) else _known(dtype)


def _refuse(what: str) -> NoReturn:
    raise TypeError(f"the epilogue uses {what}, which cannot be traced. {_WHAT_WORKS}")


def _kind_of(thing: object) -> Kind:
    if isinstance(thing, Value):
        return thing.kind
    if isinstance(thing, int | float) and not isinstance(thing, np.generic):
        return DType.BOOL if isinstance(thing, bool) else int if isinstance(thing, int) else float
    return dtype_of(thing)


@cache
def _known(dtype: Any) -> DType:
    """It takes NumPy's ways to name a type, and PyTorch's."""
    if (label := str(dtype).removeprefix("torch.")) not in ALL_DTYPES:
        label = np.dtype(dtype).name if label == str(dtype) else label
    if label not in ALL_DTYPES:
        raise TypeError(f"the epilogue uses {label}; its dtypes are {', '.join(ALL_DTYPES)}")
    return ALL_DTYPES[label]


@cache
def _loop(ufunc: np.ufunc, *kinds: Kind) -> tuple[tuple[DType, ...], DType]:
    """The types that NumPy converts the arguments to, and that of its result."""
    given = (kind.numpy if isinstance(kind, DType) else kind for kind in kinds)
    *inputs, result = map(_known, ufunc.resolve_dtypes((*given, None)))
    if len({*inputs}) > 1:
        _refuse(f"{ufunc.__name__} on {inputs[0].label} and {inputs[1].label}")
    return (*inputs,), result


@cache
def _promoted(function: Callable[..., Any], *kinds: Kind | None) -> DType:
    samples = (np.ones(1, k.numpy) if isinstance(k, DType) else k and k(1) for k in kinds)
    return _known(function(*samples).dtype)


@cache
def _reduced(kind: str, dtype: DType, asked: DType | None) -> DType:
    reduce = getattr(np.ones((2, 2), dtype.numpy), kind)
    return _known(reduce(0, asked and asked.numpy).dtype)
