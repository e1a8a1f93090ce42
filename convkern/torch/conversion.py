"""A model's convolutions, moved to the library's kernels."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from torch import nn
from torch.nn.utils import parametrize

from convkern.ops.conv.ranks import RANKS
from convkern.torch import modules
from convkern.torch.tensors import DEVICES, PRODUCT_TYPES

Model = TypeVar("Model", bound=nn.Module)

_NAMES = [f"{kind}{rank}d" for kind in ("Conv", "ConvTranspose") for rank in RANKS]
_OURS: dict[type, type] = {getattr(nn, name): getattr(modules, name) for name in _NAMES}
_PYTORCHS: tuple[type[nn.Module], ...] = (*_OURS,)
"""The modules of PyTorch for which we have one of our own."""
_ORIGINALS = {ours: pytorchs for pytorchs, ours in _OURS.items()}
"""What each class that `convert` gives stands for."""

_COMPUTING = "forward", "_conv_forward"


def convert(model: Model) -> Model:
    """Turn the model's `Conv1d` to `ConvTranspose3d` modules into convkern's, in place.

    Their class changes, and parameters, hooks and state-dict keys stay as they are. One warning
    names each convolution that is left alone, and why.
    """
    check_module(model)
    left: dict[str, list[str]] = {}
    for name, module in model.named_modules():
        if not _is_convolution(module) or isinstance(module, modules.Converted):
            continue
        if reason := _obstacle(module):
            left.setdefault(reason, []).append(name or "the model")
            continue
        _change_class(module, _converted)
        modules.mark_as_leaf(module)
    if left:
        lines = (f"\n  {', '.join(names)}: {reason}" for reason, names in left.items())
        warnings.warn(f"convkern leaves these modules alone:{''.join(lines)}", stacklevel=2)
    return model


def revert(model: Model) -> Model:
    """Undo `convert`, in place: each of convkern's modules becomes PyTorch's again."""
    check_module(model)
    for module in model.modules():
        if parametrize.type_before_parametrizations(module) in _ORIGINALS:
            _change_class(module, _ORIGINALS.__getitem__)
            vars(module).pop("__module__", None)
    return model


def check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")


def _change_class(module: nn.Module, changed: Callable[[type], type]) -> None:
    kind: type = type(module)
    if parametrize.is_parametrized(module):  # Its class is made for it. Copies share that.
        module.__class__ = type(kind.__name__, (changed(kind.__bases__[0]),), dict(vars(kind)))
    else:
        module.__class__ = changed(kind)


@cache
def _converted(kind: type) -> type:
    """Our module for one of PyTorch's. A subclass keeps its methods, on top of that."""
    ours = _OURS[_pytorchs(kind)]
    if kind in _OURS:
        return ours

    def reduce(module: nn.Module, protocol: int) -> tuple[object, ...]:
        """No name leads to the class, so a pickle makes it again."""
        return _blank, (kind,), *object.__reduce_ex__(module, 2)[2:]

    both = type(kind.__name__, (kind, ours), {"__reduce_ex__": reduce})
    _ORIGINALS[both] = kind
    return both


def _blank(kind: type) -> object:
    return object.__new__(_converted(kind))


def _pytorchs(kind: type) -> type:
    return next(base for base in _PYTORCHS if issubclass(kind, base))


def _is_convolution(module: nn.Module) -> bool:
    is_scripted = getattr(module, "original_name", "") in _NAMES
    return is_scripted or isinstance(module, nn.modules.conv._ConvNd)


def _obstacle(module: nn.Module) -> str | None:
    kind = parametrize.type_before_parametrizations(module)
    if not isinstance(module, nn.modules.conv._ConvNd):
        return "convkern does not run under TorchScript"
    if not issubclass(kind, _PYTORCHS):
        return f"convkern has no module for {kind.__name__}"
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "a lazy module must have run once"
    if any(getattr(kind, name) is not getattr(_pytorchs(kind), name) for name in _COMPUTING):
        return f"{kind.__name__} is a subclass that computes in its own way"
    if any("__init_subclass__" in vars(base) for base in kind.__mro__[:-1]):
        return f"{kind.__name__} has its own __init_subclass__"
    weight = next(module.parameters(), None)
    if weight is not None and weight.dtype not in PRODUCT_TYPES:
        return f"convkern does not take {weight.dtype}"
    if weight is not None and weight.device.type not in DEVICES:
        return f"convkern does not run on {weight.device.type}"
    return None
