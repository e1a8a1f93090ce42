"""When a call may go round PyTorch's dispatcher, which costs more than a small layer's kernels."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import _C as native


def _keys(*names: str) -> int:
    sets = (native.DispatchKeySet(getattr(native.DispatchKey, name)) for name in names)
    return int(reduce(or_, sets).raw_repr())


_OF_A_TENSOR = {
    _keys(device, f"Autocast{device}", *autograd)
    for device in ("CPU", "CUDA")
    for autograd in ((), ("ADInplaceOrView", f"Autograd{device}"))
}
_OF_A_THREAD = {_keys("BackendSelect"), _keys("BackendSelect", "ADInplaceOrView")}


def is_idle(arguments: Iterable[Any]) -> bool:
    """Whether the tensors are plain ones, and no mode, tracer or transform is looking on."""
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    return (
        native._dispatch_tls_local_include_set().raw_repr() in _OF_A_THREAD
        and not torch.overrides.has_torch_function(tensors)
        and _OF_A_TENSOR.issuperset([native._dispatch_keys(each).raw_repr() for each in tensors])
    )


def may_differentiate() -> bool:
    return bool(torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0)
