"""The library's functions on tensors, with autograd and autocast. Their arguments are the same."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convkern.ir.epilogue import ACTIVATIONS
from convkern.ops.arguments import choice, integer, integers
from convkern.ops.conv.describe import parse_groups
from convkern.ops.conv.functions import Padding, Sizes
from convkern.ops.conv.layouts import layouts_of
from convkern.ops.conv.ranks import CHANNELS_FIRST, check_ranks, of_each_rank
from convkern.ops.conv.windows import Window, parse_windows, transposed_windows
from convkern.torch import operators, shortcut
from convkern.torch.dispatcher import may_differentiate
from convkern.torch.tensors import check, described, gives_channels_last
from convkern.tuning.options import captured_options


def _conv(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    activation: str | None = None,
    residual: Tensor | None = None,
    precision: str | None = None,
) -> Tensor:
    """`convkern.conv{rank}d`. The activation is fused only where no derivative can be asked for."""
    geometry = stride, padding, dilation, groups
    is_first = isinstance(layout, str) and layout == CHANNELS_FIRST[rank]
    if is_first and activation is None and residual is None:
        return bare_conv(rank, x, w, bias, geometry, precision)
    return _convolve(rank, x, w, bias, residual, geometry, layout, activation, precision)


def conv_transpose(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    layout: str = "NCHW",
    precision: str | None = None,
) -> Tensor:
    """`convkern.conv_transpose{rank}d`."""
    x, w, bias = _prepared(x=x, w=w, bias=bias)
    axes = _axes("conv_transpose{}d", rank, x, w, layout)
    x, w = _for_operator(x, axes), _for_operator(w, layout)
    groups = integer("groups", groups, minimum=1)
    if x.shape[1] != w.shape[0] or x.shape[1] % groups:
        raise ValueError(
            f"w, with {w.shape[0]} channels in groups={groups}, does not fit the {x.shape[1]} of x"
        )
    extra = integers("output_padding", output_padding, rank, minimum=0)
    sizes, taps = x.shape[2:], w.shape[2:]
    windows = transposed_windows(sizes, taps, stride, padding, dilation, extra)[-rank:]
    if [window.outputs for window in windows] == [*sizes]:
        return _for_caller(_transpose(x, w, bias, windows, groups, precision), axes)
    # An output padding of a stride or more is the gradient of no convolution.
    whole = transposed_windows(sizes, taps, stride, 0, dilation, (0,) * rank)[-rank:]
    edges = []
    for wanted, made in zip(windows[::-1], whole[::-1], strict=True):
        edges += [-wanted.padding[0], wanted.size + wanted.padding[0] - made.size]
    y = functional.pad(_transpose(x, w, None, whole, groups, precision), edges)
    return _for_caller(y if bias is None else y + bias.view(y.shape[1], *[1] * rank), axes)


conv1d, conv2d, conv3d = of_each_rank("conv{}d", _conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = of_each_rank(
    "conv_transpose{}d", conv_transpose
)


def matmul(a: Tensor, b: Tensor, *, precision: str | None = None) -> Tensor:
    """`convkern.matmul`."""
    a, b = _prepared(a=a, b=b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"a, of shape {tuple(a.shape)}, cannot multiply b, of {tuple(b.shape)}")
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    product = operators.multiply(left, right, *captured_options(precision))
    product = product.squeeze(-2) if a.ndim == 1 else product
    return product.squeeze(-1) if b.ndim == 1 else product


def _convolve(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    geometry: tuple[Sizes, Padding, Sizes, int],
    layout: str,
    activation: str | None,
    precision: str | None,
) -> Tensor:
    x, w, bias, residual = _prepared(x=x, w=w, bias=bias, residual=residual)
    axes = _axes("conv{}d", rank, x, w, layout)
    if residual is not None:
        if residual.ndim != x.ndim:
            raise ValueError(
                f"residual must have the {x.ndim} axes of x, not {tuple(residual.shape)}"
            )
        residual = _for_operator(residual, axes)
    x, w = _for_operator(x, axes), _for_operator(w, layout)
    settings = _parse(x, w, geometry, precision)
    order = gives_channels_last(x, w)
    if activation is not None:
        activation = choice("activation", activation, ACTIVATIONS)
    if activation and may_differentiate():
        y = operators.convolve(x, w, bias, residual, None, order, *settings)
        return _for_caller(getattr(functional, activation)(y), axes)
    return _for_caller(operators.convolve(x, w, bias, residual, activation, order, *settings), axes)


def _transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    groups: int,
    precision: str | None,
) -> Tensor:
    shape = [x.shape[0], w.shape[1] * groups, *[window.size for window in windows]]
    order = gives_channels_last(x, w)
    return operators.transpose(x, w, bias, shape, order, *_settings(windows, groups, precision))


def _parse(
    x: Tensor, w: Tensor, geometry: tuple[Any, ...], precision: str | None
) -> tuple[Any, ...]:
    """The operator's settings, for tensors as `_for_operator` gives them."""
    groups = parse_groups(geometry[-1], x.shape[1], w.shape[0], w.shape[1])
    windows = parse_windows(x.shape[2:], w.shape[2:], *geometry[:-1])[2 - w.ndim :]
    return _settings(windows, groups, precision)


def bare_conv(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    geometry: tuple[Any, ...],
    precision: str | None,
) -> Tensor:
    """Channels first, with no residual or activation. A call seen before takes the shortcut."""
    tensors, settings = (x, w) if bias is None else (x, w, bias), (rank, geometry, precision)
    if layer := shortcut.find(tensors, settings):
        return layer.run(*tensors)
    layout = CHANNELS_FIRST[rank]
    if not shortcut.may_serve(tensors, rank):
        return _convolve(rank, x, w, bias, None, geometry, layout, None, precision)
    x, w, bias = _prepared(x=x, w=w, bias=bias)
    y = _convolve(rank, x, w, bias, None, geometry, layout, None, precision)
    arguments = gives_channels_last(x, w), _parse(x, w, geometry, precision)
    shortcut.remember(tensors, settings, shortcut.Layer(tensors, y, *arguments))
    return y


def _prepared(**tensors: Any) -> list[Any]:
    """The tensors, checked and in the type that autocast asks for."""
    for turn, (name, tensor) in enumerate(tensors.items()):
        if not isinstance(tensor, Tensor) and (turn < 2 or tensor is not None):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    tensors = {name: _autocast(tensor) for name, tensor in tensors.items()}
    check(**tensors)
    return [*tensors.values()]


def _autocast(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    device = "cuda" if tensor.is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return tensor
    dtype = torch.get_autocast_dtype(device)
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _settings(windows: Sequence[Window], groups: int, precision: str | None) -> tuple[Any, ...]:
    strides, dilations = [each.stride for each in windows], [each.dilation for each in windows]
    padding = [side for each in windows for side in each.padding]
    return strides, padding, dilations, groups, *captured_options(precision)


def _axes(name: str, rank: int, x: Tensor, w: Tensor, layout: str) -> str:
    """The letters of the layout that `x` has axes for, once all three are known to fit the rank."""
    if w.ndim != rank + 2 or x.ndim not in (rank + 1, rank + 2):
        check_ranks(name, rank, described("w", w), described("x", x))
    return choice("layout", layout, layouts_of(rank))[-x.ndim :]


def _for_operator(tensor: Tensor, axes: str) -> Tensor:
    """The view with a batch axis, and the channels next to that."""
    tensor = tensor if axes[0] == "N" else tensor[None]
    return tensor.movedim(-1, 1) if axes[-1] == "C" else tensor


def _for_caller(tensor: Tensor, axes: str) -> Tensor:
    tensor = tensor.movedim(1, -1) if axes[-1] == "C" else tensor
    return tensor if axes[0] == "N" else tensor.squeeze(0)
