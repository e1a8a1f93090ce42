"""When a call may go round PyTorch's dispatcher, which costs more than a small layer's kernels."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import or_
from typing import Any, Generic, TypeVar

import torch
from torch import _C as native
from torch.autograd import forward_ad

T = TypeVar("T")


def _keys(*names: str) -> int:
    sets = (native.DispatchKeySet(getattr(native.DispatchKey, name)) for name in names)
    return int(reduce(or_, sets).raw_repr())


KINDS = frozenset((torch.Tensor, torch.nn.Parameter))
_OF_A_TENSOR = {
    _keys(device, f"Autocast{device}", *autograd)
    for device in ("CPU", "CUDA")
    for autograd in ((), ("ADInplaceOrView", f"Autograd{device}"))
}
_OF_A_THREAD = {_keys("BackendSelect"), _keys("BackendSelect", "ADInplaceOrView")}
guards: Any = native._dynamo.guards
"""What the compiler's code calls to check tensors and to allocate them."""


def are_plain(tensors: Sequence[Any]) -> bool:
    """Whether they are plain tensors, and no mode, tracer or transform is looking on."""
    for each in tensors:
        if type(each) not in KINDS or native._dispatch_keys(each).raw_repr() not in _OF_A_TENSOR:
            return False
    return (
        native._dispatch_tls_local_include_set().raw_repr() in _OF_A_THREAD
        and not native._is_torch_function_mode_enabled()
    )


def is_idle(arguments: Sequence[Any]) -> bool:
    return are_plain([each for each in arguments if isinstance(each, torch.Tensor)])


def may_differentiate() -> bool:
    return bool(torch.is_grad_enabled() or forward_ad._current_level >= 0)


def is_watched() -> bool:
    """Whether the compiler, a mode or forward AD is active, which `ByTensors` does not notice."""
    return bool(
        torch.compiler.is_compiling()
        or forward_ad._current_level >= 0
        or native._is_torch_function_mode_enabled()
    )


class ByTensors(Generic[T]):
    """Values that each hold for a key, and for tensors like those that they were put in with.

    The compiler's guard compares in one call each tensor's class, type, device, shape, strides and
    need of a gradient, and its way through the dispatcher, autocast included. It keeps no tensor.
    """

    def __init__(self, most: int) -> None:
        self._most, self._count = most, 0
        self._entries: dict[Hashable, list[tuple[Callable[..., bool], T]]] = {}

    def get(self, key: Hashable, tensors: Sequence[Any]) -> T | None:
        for fits, value in self._entries.get(key, ()):
            if fits(*tensors):
                return value
        return None

    def put(self, key: Hashable, tensors: Sequence[torch.Tensor], value: T) -> None:
        """Each key is for one number of tensors."""
        if not hasattr(guards, "TensorGuards"):
            return
        guard = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        if not guard.check(*tensors):  # It refuses a tensor that comes twice.
            return
        if self._count >= self._most:
            self._entries, self._count = {}, 0
        self._entries.setdefault(key, []).append((guard.check, value))
        self._count += 1
