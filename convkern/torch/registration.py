"""What makes a function of the library an operator of PyTorch's, differentiable in both modes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, ClassVar

import torch

from convkern.ops.call import Call
from convkern.torch.dispatcher import is_idle, may_differentiate
from convkern.torch.tensors import run
from convkern.tuning.options import Options

OPTIONS = "bool tune, str? precision, bool deterministic, int? workspace_limit"
"""The last arguments of each operator. They take the caller's options to the backward pass."""

OPERATORS: dict[Any, type["Operator"]] = {}
"""What defines each of the operators."""

_library = torch.library.Library("convkern", "DEF")


class Operator(torch.autograd.Function):  # type: ignore[misc]
    """A subclass has a `schema`, `allocate`, `call`, `backward` and `jvp`.

    Its first two arguments are the tensors that it is linear in, and its last ones are the options.
    """

    schema: ClassVar[str]
    op: ClassVar[Any]
    generate_vmap_rule = True

    @staticmethod
    def allocate(*arguments: Any) -> torch.Tensor:
        """An empty result. Sizes may be symbols."""
        raise NotImplementedError

    @staticmethod
    def call(out: torch.Tensor, *arguments: Any) -> Call:
        """The library's call on the tensors."""
        raise NotImplementedError

    batched: ClassVar[Callable[..., Any] | None] = None
    """For `vmap`, which else loops: the operator on tensors that all have a new first axis."""

    @classmethod
    def forward(cls, *arguments: Any) -> torch.Tensor:
        if is_idle(arguments):
            return cls._run(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return cls.op(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])
        ctx.others = [None if isinstance(each, torch.Tensor) else each for each in inputs[2:]]

    @classmethod
    def _run(cls, *arguments: Any) -> torch.Tensor:
        out = cls.allocate(*arguments)
        run(cls.call(out, *arguments), options_among(arguments))
        return out

    @classmethod
    def _with_autograd(cls, *arguments: Any) -> torch.Tensor:
        if {"Grad", "Jvp"} & {*_transforms()}:
            raise NotImplementedError(
                f"torch.func cannot differentiate {cls.op}: call the function of convkern.torch "
                "instead, outside torch.compile"
            )
        return cls.apply(*arguments)


class _Whole(tuple[int, ...]):
    """Sizes that `torch.func` does not take apart, as it would a list."""


def _transforms() -> list[str]:
    """The transforms of `torch.func` that are in force."""
    return [each.key().name for each in torch._C._functorch.get_interpreter_stack() or ()]


def _mapped(
    batched: Callable[..., Any], info: Any, axes: tuple[int | None, ...], *arguments: Any
) -> tuple[Any, int]:
    def leading(each: Any, axis: int | None) -> Any:
        if not isinstance(each, torch.Tensor):
            return each
        return each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)

    return batched(*map(leading, arguments, axes)), 0


def register(operator: type[Operator]) -> Callable[..., torch.Tensor]:
    """Defines the operator, and returns what calls it."""
    name = _library.define(operator.schema)
    op = operator.op = getattr(torch.ops.convkern, name).default
    OPERATORS[op] = operator
    _library.impl(name, operator._run, "CompositeExplicitAutograd")
    _library.impl(name, operator._with_autograd, "Autograd")
    torch.library.register_fake(op, operator.allocate, lib=_library)
    if operator.batched:
        torch.library.register_vmap(op, partial(_mapped, operator.batched), lib=_library)
    bare_apply = super(torch.autograd.Function, operator).apply  # It inspects no signature.

    def call(*arguments: Any) -> torch.Tensor:
        """The compiler can trace only the operator, and `torch.func` only the autograd function."""
        if torch.compiler.is_compiling():
            return op(*arguments)
        if is_idle(arguments):
            return (bare_apply if may_differentiate() else operator._run)(*arguments)
        if torch._C._are_functorch_transforms_active():
            if _transforms().count("Jvp") > 1:  # PyTorch would take the outer derivative for 0.
                raise NotImplementedError(f"{name} has no forward mode within forward mode")
            arguments = tuple(_Whole(each) if type(each) is list else each for each in arguments)
        return operator.apply(*arguments)

    return call


def options_among(arguments: Sequence[Any]) -> Options:
    return Options(*arguments[-len(Options._fields) :])


def gradients(ctx: Any, *formulas: Any) -> tuple[torch.Tensor | None, ...]:
    """For each argument: the result of its formula if it has one and needs it, or else None."""
    pairs = zip_longest(formulas, ctx.needs_input_grad)
    return tuple(formula() if formula and needed else None for formula, needed in pairs)
