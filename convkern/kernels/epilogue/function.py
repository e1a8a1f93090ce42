"""An epilogue's expression as C++ (see `templates/epilogue/function.cuh`)."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from convkern.ir.dtype import DType
from convkern.ir.epilogue import Epilogue
from convkern.ir.expression import UFUNCS, Step, scalar_name
from convkern.kernels.cost import remembered

_LEAVES = "y", "operand", "scalar", "constant"
_BASIC = {*_LEAVES, "astype", "add", "subtract", "multiply", "divide", "maximum", "minimum"}
_INSTRUCTIONS = dict.fromkeys((*_LEAVES, "positive", "negative", "absolute", "fabs"), 0)
_INSTRUCTIONS |= dict.fromkeys(("divide", "reciprocal", "sqrt", "exp", "exp2"), 10)
_INSTRUCTIONS |= dict.fromkeys(("expit", "tanh", "erf", "log", "log1p", "log2", "expm1"), 22)
_INSTRUCTIONS |= dict.fromkeys(("erfc", "power", "sin", "cos", "logaddexp", "remainder"), 50)


class Statement(NamedTuple):
    dtype: DType
    name: str
    code: str


def stored_role(index: int) -> str:
    return f"out{index or ''}"


def term_name(step: int) -> str:
    return f"term{step}"


@remembered
class Function:
    def __init__(self, epilogue: Epilogue, accumulator: DType) -> None:
        self.accumulator, self.expression = accumulator, epilogue.expression(accumulator)
        self._steps = self.expression.live
        self.read = sorted(int(step.key) for step in self._steps.values() if step.op == "operand")
        """Which of the epilogue's tensors it reads."""
        self.operands = {f"operand{i}": epilogue.tensors[i].dtype for i in self.read}
        self._uses = Counter(index for step in self._steps.values() for index in step.inputs)
        self._uses.update(result.step for result in self.expression.results)
        self._is_rounded = bool(epilogue.rounding)

    @property
    def scalars(self) -> dict[str, DType]:
        used = {self._name(index) for index in self._steps}
        return {name: t for name, t in self.expression.scalars.items() if f"args.{name}" in used}

    @cached_property
    def values(self) -> dict[str, tuple[DType, str]]:
        """The type and the code of each thing that it returns. A store does its own rounding."""
        values, results = {}, self.expression.results
        for i, result in enumerate(each for each in results if not each.reduction):
            is_step = self._steps[result.step].op not in _LEAVES
            code = (
                f"v{result.step}" if is_step and not self._is_rounded else self._name(result.step)
            )
            values[stored_role(i)] = result.dtype.accumulator, code
        terms = (each.step for each in results if each.reduction)
        return values | {term_name(i): (self._steps[i].dtype, self._name(i)) for i in terms}

    @cached_property
    def statements(self) -> list[Statement]:
        fused = {self._product_in(step) for step in self._steps.values()}
        return [
            Statement(step.dtype.accumulator, f"v{index}", self._code(step))
            for index, step in self._steps.items()
            if step.op not in _LEAVES and index not in fused
        ]

    @property
    def is_basic(self) -> bool:
        """Whether it needs none of the rarer ufuncs."""
        return all(step.op in _BASIC for step in self._steps.values())

    @cached_property
    def instructions(self) -> int:
        """About how many it takes for an element, beside the rounding of its results."""
        steps = [step for step in self._steps.values() if step.op != "astype"]
        fused = sum(self._product_in(step) is not None for step in steps)
        return sum(_INSTRUCTIONS.get(step.op, 1) for step in steps) - fused

    def _name(self, index: int) -> str:
        op, dtype, _, key = self._steps[index]
        leaves = dict(y="y", operand=f"operand{key}", constant=f"{dtype.accumulator.cuda}({key})")
        if op in _LEAVES:
            return leaves.get(op, f"args.{scalar_name(int(key))}")
        return f"rounded<{dtype.cuda}>(v{index})" if dtype.is_half else f"v{index}"

    def _code(self, step: Step) -> str:
        inputs = [*map(self._name, step.inputs)]
        if step.op == "astype":  # Through a wider integer, what does not fit wraps round.
            is_narrow = not step.dtype.is_float and step.dtype.itemsize < 4
            return f"int({inputs[0]})" if is_narrow and step.dtype is not DType.BOOL else inputs[0]
        if step.op == "where":
            return "{} ? {} : {}".format(*inputs)
        if (product := self._product_in(step)) is not None:
            (x, y), sign = map(self._name, self._steps[product].inputs), "-" * (step.op != "add")
            if product == step.inputs[1]:
                return f"fma({sign}{x}, {y}, {inputs[0]})"
            return f"fma({x}, {y}, {sign}{inputs[1]})"
        return UFUNCS[step.op].format(*inputs, T=self._steps[step.inputs[0]].dtype.accumulator.cuda)

    def _product_in(self, step: Step) -> int | None:
        """The multiplication that an addition takes in, as nothing else needs its value."""
        if step.op not in ("add", "subtract") or not step.dtype.is_float or step.dtype.is_half:
            return None
        products = (i for i in reversed(step.inputs) if self._steps[i].op == "multiply")
        return next((index for index in products if self._uses[index] == 1), None)
