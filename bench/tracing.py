"""The 2-D convolutions that a PyTorch model runs, found on the meta device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from convkern.layers import ConvLayer
from convkern.runtime.libraries import Shape


class Convolution(NamedTuple):
    layer: ConvLayer
    has_bias: bool
    needs_dgrad: bool


def convolutions(make_model: Callable[[], Any], shape: Shape) -> list[Convolution]:
    """Those of one forward pass, in order, that a `ConvLayer` can describe."""
    model = _without_weights(make_model).eval()
    with _Recorder() as recorder:
        model(torch.empty(shape, device="meta"))
    return [*recorder.found]


def _without_weights(make_model: Callable[[], Any]) -> Any:
    try:
        with torch.device("meta"):
            return make_model()
    except (NotImplementedError, RuntimeError):  # Some work out their widths with tensors.
        return make_model().to("meta")


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Unlike a module's hook, this sees functional calls, and the padding that is really used."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Convolution] = []

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten.convolution.default:
            x, w, bias, stride, pad, dilation, transposed, _, groups = args
            alike = all(len(set(each)) == 1 for each in (stride, pad, dilation))
            if x.ndim == 4 and alike and not transposed:
                sizes = *x.shape, len(w), *w.shape[2:], stride[0], pad[0], dilation[0], groups
                names = *"nchwkrs", "stride", "pad", "dilation", "groups"
                layer = ConvLayer(**dict(zip(names, sizes, strict=True)))
                self.found.append(Convolution(layer, bias is not None, x.requires_grad))
        return function(*args, **kwargs or {})
