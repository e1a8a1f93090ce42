"""A model's convolutions, moved to the library's kernels."""

import warnings
from typing import TypeVar

from torch import nn
from torch.nn.utils import parametrize

from convkern.ops.conv.ranks import RANKS
from convkern.torch import modules
from convkern.torch.tensors import DEVICES, TYPES

Model = TypeVar("Model", bound=nn.Module)

_NAMES = [f"{kind}{rank}d" for kind in ("Conv", "ConvTranspose") for rank in RANKS]
_OURS = {getattr(nn, name): getattr(modules, name) for name in _NAMES}


def convert(model: Model) -> Model:
    """Turn the model's `Conv1d` to `ConvTranspose3d` modules into convkern's, in place.

    Their class changes, and parameters, hooks and state-dict keys stay as they are. One warning
    names each convolution that is left alone, and why.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    left: dict[str, list[str]] = {}
    for name, module in model.named_modules():
        if not _is_convolution(module) or isinstance(module, modules.Converted):
            continue
        if reason := _obstacle(module):
            left.setdefault(reason, []).append(name or "the model")
            continue
        if parametrize.is_parametrized(module):
            kind = type(module)  # Made for the module, on top of the usual one. Copies share it.
            module.__class__ = type(kind.__name__, (_OURS[kind.__bases__[0]],), dict(vars(kind)))
        else:
            module.__class__ = _OURS[type(module)]
        modules.mark_as_leaf(module)
    if left:
        lines = (f"\n  {', '.join(names)}: {reason}" for reason, names in left.items())
        warnings.warn(f"convkern leaves these modules alone:{''.join(lines)}", stacklevel=2)
    return model


def _is_convolution(module: nn.Module) -> bool:
    is_scripted = getattr(module, "original_name", "") in _NAMES
    return is_scripted or isinstance(module, nn.modules.conv._ConvNd)


def _obstacle(module: nn.Module) -> str | None:
    kind = parametrize.type_before_parametrizations(module)
    if not isinstance(module, nn.modules.conv._ConvNd):
        return "convkern does not run under TorchScript"
    if not issubclass(kind, tuple(_OURS)):
        return f"convkern has no module for {kind.__name__}"
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "a lazy module must have run once"
    if kind not in _OURS:
        return f"{kind.__name__} is a subclass, whose own methods would be lost"
    weight = next(module.parameters(), None)
    if weight is not None and weight.dtype not in TYPES:
        return f"convkern does not take {weight.dtype}"
    if weight is not None and weight.device.type not in DEVICES:
        return f"convkern does not run on {weight.device.type}"
    return None
