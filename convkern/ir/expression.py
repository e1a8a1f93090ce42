"""An epilogue as data: typed steps on one element, and what becomes of their values."""

from typing import NamedTuple

from convkern.ir.dtype import DType

_AS_IN_C = """cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor log log10 log1p log2 rint sin
    sinh sqrt tan tanh trunc"""
_OF_OUR_OWN = """add copysign floor_divide fmod heaviside hypot left_shift logaddexp logaddexp2
    maximum minimum multiply right_shift subtract"""
_OPERATORS = dict(divide="/", bitwise_and="&", bitwise_or="|", bitwise_xor="^", equal="==")
_OPERATORS |= dict(not_equal="!=", less="<", less_equal="<=", greater=">", greater_equal=">=")

UFUNCS = {
    **{name: f"{name}({{0}})" for name in _AS_IN_C.split()},
    **{name: f"{name}({{0}}, {{1}})" for name in _OF_OUR_OWN.split()},
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()},
    **{f"arc{f}{h}": f"a{f}{h}({{0}})" for f in ("sin", "cos", "tan") for h in ("", "h")},
    **dict.fromkeys(("deg2rad", "radians"), "multiply({0}, {T}(0.017453292519943295))"),
    **dict.fromkeys(("rad2deg", "degrees"), "multiply({0}, {T}(57.29577951308232))"),
    **dict.fromkeys(("power", "float_power"), "pow({0}, {1})"),
    **dict.fromkeys(("positive", "conjugate"), "{0}"),
    "absolute": "absolute({0})",
    "arctan2": "atan2({0}, {1})",
    "expit": "1 / (1 + exp(-{0}))",
    "fmax": "{0} >= {1} || {1} != {1} ? {0} : {1}",
    "fmin": "{0} <= {1} || {1} != {1} ? {0} : {1}",
    "invert": "invert({0})",
    "isfinite": "{0} - {0} == 0",
    "isinf": "{0} - {0} != 0 && {0} == {0}",
    "isnan": "{0} != {0}",
    "logical_and": "{0} && {1}",
    "logical_not": "!{0}",
    "logical_or": "{0} || {1}",
    "logical_xor": "!{0} != !{1}",
    "negative": "-{0}",
    "reciprocal": "1 / {0}",
    "remainder": "modulo({0}, {1})",
    "sign": "{0} > 0 ? 1 : {0} == 0 ? 0 : {0} == {0} ? -1 : {0}",
    "signbit": "copysign({T}(1), {0}) < 0",
    "square": "multiply({0}, {0})",
}
"""The C++ of each ufunc that an epilogue may use, where `T` is the type of its arguments. What C++
lacks is in `templates/epilogue/ufuncs.cuh`."""


class Step(NamedTuple):
    op: str
    """A ufunc, "where" or "astype"; or else "y", "operand", "scalar" or "constant"."""
    dtype: DType
    inputs: tuple[int, ...] = ()
    """The earlier steps that it takes, each of the type that it computes in."""
    key: float = 0
    """The index of an operand or of a scalar, or the value of a constant."""


class Reduction(NamedTuple):
    kind: str
    """One of "sum", "mean" and "var"."""
    axes: tuple[int, ...] | None
    ddof: int = 0
    keepdims: bool = False


class Result(NamedTuple):
    step: int
    dtype: DType
    reduction: Reduction | None = None


class Expression(NamedTuple):
    steps: tuple[Step, ...]
    """The first is `y`."""
    results: tuple[Result, ...]
    is_tuple: bool = False

    @property
    def live(self) -> dict[int, Step]:
        """The steps that the results need, in order."""
        return self.needed_by(*(result.step for result in self.results))

    def needed_by(self, *indices: int) -> dict[int, Step]:
        needed = {*indices}
        for index in reversed(range(len(self.steps))):
            if index in needed:
                needed.update(self.steps[index].inputs)
        return {index: self.steps[index] for index in sorted(needed)}

    @property
    def scalars(self) -> dict[str, DType]:
        """The numbers that a call passes at run time, with the types that they are passed in."""
        steps = (step for step in self.steps if step.op == "scalar")
        return {scalar_name(int(step.key)): step.dtype.accumulator for step in steps}

    def then(self, later: "Expression", operands: int) -> "Expression":
        """`later`, with the one result of this as its `y`, and its operands after so many."""
        offsets = {"operand": operands, "scalar": len(self.scalars)}

        def moved(index: int) -> int:
            return index + len(self.steps) - 1 if index else self.results[0].step

        steps = (
            Step(op, dtype, (*map(moved, inputs),), key + offsets.get(op, 0))
            for op, dtype, inputs, key in later.steps[1:]
        )
        results = (result._replace(step=moved(result.step)) for result in later.results)
        return Expression((*self.steps, *steps), (*results,), later.is_tuple)


def scalar_name(index: int) -> str:
    return f"scalar{index}"
