"""Runs a model's Python code on tensors that have no memory, and leaves no trace of that."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import fake_tensor
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from convkern.torch.watching import with_stand_ins, without_inference_mode

_NEEDS_DATA = (
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
    fake_tensor.UnsupportedFakeTensorException,
)


class WholeStepError(ValueError):
    def __str__(self) -> str:
        return "prepare takes a forward call only: leave out the backward pass and the optimiser"


class _Fakes(fake_tensor.FakeTensorMode):  # type: ignore[misc]
    is_over = False

    def dispatch(self, *arguments: Any) -> Any:
        if self.is_over:
            raise RuntimeError(
                "this tensor has no data, as it was made under convkern.torch.prepare and kept "
                "outside the model: clear whatever keeps it"
            )
        return super().dispatch(*arguments)


class Faking(TorchDispatchMode):  # type: ignore[misc]
    """No real tensor is changed. Constants are computed for real, as a model may cache them."""

    def __init__(self) -> None:
        super().__init__()
        self._leaves: list[Tensor] = []
        """The stand-ins for tensors that require grad."""
        self._guards: dict[Tensor, Any] = {}
        """For each tensor outside the modules that requires grad, what guards its gradient."""
        self._has_guessed = False
        self._fakes, self._undoing = _Fakes(allow_non_fake_inputs=True), ExitStack()
        self._thread, self._modules = threading.get_ident(), set[nn.Module]()
        self._made = set[int]()
        """The addresses of the storages of those constants."""

    def needs_faking(self, op: Any) -> bool:
        """Batch norms write their statistics, though their schemas may not say so."""
        return torch.Tag.nondeterministic_seeded in op.tags or "batch_norm" in op.name()

    def visit(self, op: Any, args: Any, result: Any) -> None:
        """Is told of each operation on fake tensors."""

    @contextmanager
    def running(self, model: object) -> Iterator[None]:
        with self._undoing as stack:
            stack.callback(setattr, self._fakes, "is_over", True)
            stack.enter_context(without_inference_mode())
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            torch.set_autocast_cache_enabled(False)  # Or it would keep fake casts of real weights.
            stack.enter_context(register_module_forward_pre_hook(self._protect))
            stack.enter_context(register_optimizer_step_pre_hook(self._refuse))
            self._protect(getattr(model, "__self__", model))
            with self:
                yield

    def fake(self, tensor: Tensor) -> Tensor:
        if _is_fake(tensor):
            return tensor
        if nn.parameter.is_lazy(tensor):
            raise ValueError("prepare cannot size a lazy module, which must have run once")
        with _disable_current_modes():
            stand_in = self._fakes.from_tensor(tensor)
        self._leaves += [stand_in] if stand_in.requires_grad else []
        return stand_in

    def go_backward(self, results: list[Tensor]) -> None:
        """Only the first way suits a reentrant checkpoint, but it would reach real tensors too."""
        ones = [*map(torch.ones_like, results)]
        if not self._guards:
            torch.autograd.backward(results, ones)
            return
        for guard in self._guards.values():
            guard.remove()
        torch.autograd.grad(results, [*self._leaves, *self._guards], ones, allow_unused=True)

    def lacked_data(self, error: Exception) -> bool:
        """Whether the error may be one that the real call does not have."""
        is_so = self._has_guessed or isinstance(error, _NEEDS_DATA) or "numpy" in str(error)
        return is_so and not isinstance(error, WholeStepError)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if self._is_constant(op, args, kwargs, tensors):
            result = op(*args, **kwargs)
            self._made |= _storages(tree_leaves(result)) - _storages(tensors)
            return result
        for each in tensors:
            if not _is_fake(each) and each.requires_grad and each not in self._guards:
                self._guards[each] = self._undoing.enter_context(each.register_hook(self._refuse))
        args, kwargs = tree_map_only(Tensor, self.fake, (args, kwargs))
        try:
            with self._fakes:
                result = op(*args, **kwargs)
        except fake_tensor.DataDependentOutputException:
            self._has_guessed = True
            return _guess(op, args[0])
        self.visit(op, args, result)
        return result

    def _is_constant(self, op: Any, args: Any, kwargs: Any, tensors: list[Tensor]) -> bool:
        if self.needs_faking(op) or any(_is_fake(each) or each.requires_grad for each in tensors):
            return False
        places = enumerate(op._schema.arguments)
        written = [(args[i : i + 1], kwargs.get(each.name)) for i, each in places if each.is_write]
        return _storages(tree_leaves(written)) <= self._made

    def _protect(self, module: object, *_: object) -> None:
        is_new = isinstance(module, nn.Module) and module not in self._modules
        if is_new and threading.get_ident() == self._thread:
            for each in {*module.modules()} - self._modules:  # type: ignore[attr-defined]
                self._modules.add(each)
                self._undoing.enter_context(with_stand_ins(each, self.fake))

    def _refuse(self, *_: object) -> None:
        if threading.get_ident() == self._thread:
            raise WholeStepError


def _is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, fake_tensor.FakeTensor)


def _storages(values: list[Any]) -> set[int]:
    dense = (each for each in values if isinstance(each, Tensor) and each.layout == torch.strided)
    return {each.untyped_storage().data_ptr() for each in dense}


def _guess(op: Any, tensor: Tensor) -> float:
    """A model that tests a value mostly asks whether to skip a layer."""
    if op is torch.ops.aten.equal.default or tensor.dtype == torch.bool:
        return False
    return 0.5 if tensor.is_floating_point() else 1
