"""When a call may go round PyTorch's dispatcher, which costs more than a small layer's kernels."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import _C as native
from torch.autograd import forward_ad


def _keys(*names: str) -> int:
    sets = (native.DispatchKeySet(getattr(native.DispatchKey, name)) for name in names)
    return int(reduce(or_, sets).raw_repr())


_KINDS = frozenset((torch.Tensor, torch.nn.Parameter))
_OF_A_TENSOR = {
    _keys(device, f"Autocast{device}", *autograd)
    for device in ("CPU", "CUDA")
    for autograd in ((), ("ADInplaceOrView", f"Autograd{device}"))
}
_OF_A_THREAD = {_keys("BackendSelect"), _keys("BackendSelect", "ADInplaceOrView")}


def are_plain(tensors: Sequence[Any]) -> bool:
    """Whether they are plain tensors, and no dispatch mode, tracer or transform is looking on."""
    for each in tensors:
        if type(each) not in _KINDS or native._dispatch_keys(each).raw_repr() not in _OF_A_TENSOR:
            return False
    return native._dispatch_tls_local_include_set().raw_repr() in _OF_A_THREAD


def is_idle(arguments: Sequence[Any]) -> bool:
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    return are_plain(tensors) and not native._is_torch_function_mode_enabled()


def may_differentiate() -> bool:
    return bool(torch.is_grad_enabled() or forward_ad._current_level >= 0)


def is_watched() -> bool:
    """Whether the compiler, a function mode or forward AD is active, which `are_plain` misses."""
    return bool(
        torch.compiler.is_compiling()
        or forward_ad._current_level >= 0
        or native._is_torch_function_mode_enabled()
    )
