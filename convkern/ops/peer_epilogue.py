"""An epilogue as eager PyTorch runs it, one kernel after another, after the peer's own."""

from collections.abc import Callable, Sequence
from typing import Any

from convkern.ir.expression import Expression, Result
from convkern.ir.problem import GemmProblem
from convkern.ir.tensor import Tensor

_RENAMED = dict(equal="eq", fabs="abs", invert="bitwise_not", power="pow", rint="round")
_RENAMED |= dict(degrees="rad2deg", radians="deg2rad", expit="sigmoid", conjugate="conj")
_RENAMED |= dict(left_shift="bitwise_left_shift", right_shift="bitwise_right_shift")


def followed_by(
    peer: Callable[[], Any], problem: GemmProblem, operands: Sequence[Any], scalars: Sequence[float]
) -> Callable[[], Any]:
    """The `operands` are views of the epilogue's tensors."""
    import torch

    epilogue = problem.epilogue
    terms = len(operands) - len(epilogue.operands)
    function = epilogue.function and _Function(epilogue.function, operands[terms:], scalars)

    def run() -> Any:
        y = peer()
        for term in operands[:terms]:
            y += term
        if epilogue.activation:
            y = getattr(torch.nn.functional, epilogue.activation)(y)
        return function(y, epilogue.channels) if function else y

    return run


class _Function:
    def __init__(
        self, expression: Expression, operands: Sequence[Any], scalars: Sequence[float]
    ) -> None:
        import torch

        self._torch, self._expression, self._steps = torch, expression, expression.live
        self._leaves = {}
        for index, (op, dtype, _, key) in self._steps.items():
            if op == "operand":  # What is broadcast must not be computed with at full size.
                view = operands[int(key)]
                self._leaves[index] = view[(*(slice(None if n else 1) for n in view.stride()),)]
            elif op in ("scalar", "constant"):
                number = scalars[int(key)] if op == "scalar" else key
                self._leaves[index] = torch.tensor(number, dtype=getattr(torch, dtype.label))
            elif op not in ("y", "astype") and not hasattr(torch, _RENAMED.get(op, op)):
                raise ValueError(f"PyTorch has no {op}")

    def __call__(self, y: Any, channels: Tensor | None) -> Any:
        torch, values = self._torch, {**self._leaves}
        for index, (op, dtype, inputs, _) in self._steps.items():
            if op in ("y", "astype"):
                values[index] = (values[inputs[0]] if inputs else y).to(getattr(torch, dtype.label))
            elif inputs:
                values[index] = getattr(torch, _RENAMED.get(op, op))(*map(values.get, inputs))
        expression = self._expression
        results = (self._result(each, values[each.step], channels) for each in expression.results)
        return (*results,) if expression.is_tuple else next(results)

    def _result(self, result: Result, value: Any, channels: Tensor | None) -> Any:
        if not (result.reduction and channels):
            return value
        kind, _, ddof, _ = result.reduction
        axes = [i for i, size in enumerate(channels.shape) if size == 1 or not channels.strides[i]]
        options = {"correction": ddof} if kind == "var" else {}
        reduced = getattr(value.expand(channels.shape), kind)(axes, **options)
        return reduced.reshape(-1).to(getattr(self._torch, result.dtype.label))
