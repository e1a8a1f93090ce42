"""What `prepare` and `profile` share, as both call a model to see its convolutions."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

PYTORCHS_CONVOLUTIONS = torch.ops.aten.convolution.default, torch.ops.aten._convolution.default
"""All six functions come down to one of these, whose first nine arguments are the same."""


@contextmanager
def without_inference_mode() -> Iterator[None]:
    """In that mode, a dispatch mode would see the functions before they have come down."""
    differentiates = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(differentiates):
        yield


def writable(inputs: Any) -> Any:
    """Outside that mode, a model could not change one of its tensors in place."""
    return tree_map_only(Tensor, lambda t: t.clone() if t.is_inference() else t, inputs)


@contextmanager
def with_stand_ins(module: nn.Module, stand_in: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Afterwards the module has its own tensors and hooks again, and nothing that a call set."""
    state, kept = vars(module), {**vars(module)}
    hooks = [(each, {**each}) for each in kept.values() if type(each) is OrderedDict]
    try:
        state.update(tree_map_only(Tensor, stand_in, kept))
        yield
    finally:
        for table, entries in (state, kept), *hooks:
            table.clear()
            table.update(entries)
