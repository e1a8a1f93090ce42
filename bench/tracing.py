"""The convolutions that a PyTorch model runs, found on the meta device."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from convkern.layers import ConvLayer
from convkern.layers.conv import AXES, SETTINGS
from convkern.runtime.libraries import Shape


def convolutions(make_model: Callable[[], Any], shape: Shape) -> list[ConvLayer]:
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
        self.found: list[ConvLayer] = []

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten.convolution.default:
            x, w, _, *sliding, transposed, output_padding, groups = args
            if not any(output_padding):
                self.found.append(_layer(x.shape, w.shape, sliding, transposed, groups))
        return function(*args, **kwargs or {})


def _layer(x: Shape, w: Shape, sliding: list[Shape], transposed: bool, groups: int) -> ConvLayer:
    """PyTorch may give a setting as one entry for all axes."""
    rank, filters = len(x) - 2, w[1] * groups if transposed else w[0]
    names = "n", "c", *[*AXES][-rank:], "k", *[*AXES.values()][-rank:], *SETTINGS
    settings = (each[0] if len(each) == 1 else (*each,) for each in sliding)
    values: dict[str, Any] = dict(zip(names, (*x, filters, *w[2:], *settings), strict=True))
    return ConvLayer(**values, groups=groups, transposed=transposed)
