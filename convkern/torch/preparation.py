"""Finds the kernels that a model will need, on PyTorch's fake tensors, and compiles them all."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from convkern.torch import aten, rehearsal
from convkern.torch.passes import Pass
from convkern.torch.registration import OPERATORS, options_among
from convkern.torch.tensors import described
from convkern.torch.watching import PYTORCHS_CONVOLUTIONS, without_inference_mode
from convkern.tuning.options import current_options
from convkern.tuning.progress import progress_bar

_NEEDS_DATA = fake_tensor.DynamicOutputShapeException, fake_tensor.UnsupportedOperatorException


def prepare(model: Callable[..., Any], /, *inputs: Any, **kwargs: Any) -> None:
    """Compile, on all cores, what `model(*inputs, **kwargs)` and its backward pass will need.

    Call it under the autocast, grad mode and options of the real call. The model's Python code runs
    on tensors that have no memory, so nothing is computed, and the model is not changed.
    """
    if not callable(model):
        raise TypeError(f"model must be a module or a function, got {type(model).__name__}")
    with progress_bar("convkern") as show:
        show("finding the layers", 0, 1)
        with rehearsal.collecting() as passes:
            try:
                _rehearse(_unwrapped(model), inputs, kwargs, passes)
            except _NEEDS_DATA as error:
                cause = f"prepare stopped at {error.func}, which needs real data"
                warnings.warn(f"{cause}. Later layers compile when they first run", stacklevel=2)
        compiling = {future for each in passes for future in each.compiling}
        for done, future in enumerate(as_completed(compiling), 1):
            future.result()
            show("compiling", done, len(compiling))


def _unwrapped(model: Any) -> Any:
    """These wrappers would talk to other processes or GPUs."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _rehearse(model: Any, inputs: Any, kwargs: Any, passes: list[Pass]) -> None:
    with ExitStack() as stack:
        stack.enter_context(without_inference_mode())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)  # Or it would keep fake copies of real weights.
        mode = _Rehearsal(passes)
        for module in model.modules() if isinstance(model, nn.Module) else ():
            stack.enter_context(_with_fakes(module, mode))
        inputs, kwargs = mode.faked((inputs, kwargs))
        with mode.fakes, mode:
            results = [*filter(_is_differentiable, tree_leaves(model(*inputs, **kwargs)))]
            if mode.has_seen_operators and results and mode.leaves:
                ones = [*map(torch.ones_like, results)]
                torch.autograd.grad(results, mode.leaves, ones, allow_unused=True)


def _is_differentiable(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class _Rehearsal(TorchDispatchMode):  # type: ignore[misc]
    """Plans each convolution of PyTorch's, and each of our operators. No real tensor gets past."""

    def __init__(self, passes: list[Pass]) -> None:
        super().__init__()
        self.fakes = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
        self.leaves: list[Tensor] = []
        self.has_seen_operators = False
        """Their gradients are found by going backward. A layer knows its own."""
        self._passes = passes

    def faked(self, values: Any) -> Any:
        """It copies the containers too."""
        return tree_map_only(Tensor, self._fake, values)

    def _fake(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, fake_tensor.FakeTensor):
            return tensor
        if nn.parameter.is_lazy(tensor):
            raise ValueError("prepare cannot size a lazy module, which must have run once")
        fake = self.fakes.from_tensor(tensor)
        self.leaves += [fake] if fake.requires_grad else []
        return fake

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = self.faked((args, kwargs or {}))
        try:
            result = op(*args, **kwargs)
        except fake_tensor.DataDependentOutputException:  # Most such tests ask whether to skip.
            return False if op is torch.ops.aten.equal.default or args[0].dtype == torch.bool else 1
        if op in PYTORCHS_CONVOLUTIONS:
            tensors = [each for each in args[:3] if each is not None]
            tf32 = args[-1] if op is torch.ops.aten._convolution.default else aten.allows_tf32()
            self._passes += aten.passes_of(tensors, args[3:9], current_options(), tf32)
        elif op in OPERATORS:
            self.has_seen_operators = True
            call = OPERATORS[op].call(result, *args)
            arrays = [t if t is None else described(str(i), t) for i, t in enumerate(call.arrays)]
            step = replace(call, arrays=(*arrays,))
            self._passes.append(Pass((), [step], (), args[0].device, options_among(args)))
        return result


@contextmanager
def _with_fakes(module: nn.Module, mode: _Rehearsal) -> Iterator[None]:
    """Afterwards the module has its own tensors again, and nothing that the call assigned."""
    state, kept = vars(module), {**vars(module)}
    try:
        state.update(mode.faked(kept))
        yield
    finally:
        state.clear()
        state.update(kept)
