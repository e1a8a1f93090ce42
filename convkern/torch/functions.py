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
from convkern.ops.conv.windows import Window, parse_windows, transposed_windows
from convkern.torch import operators, shortcut
from convkern.torch.dispatcher import may_differentiate
from convkern.torch.tensors import check, gives_channels_last
from convkern.tuning.options import captured_options


def conv2d(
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
    """`convkern.conv2d`. The activation is fused only where no derivative can be asked for."""
    layout, geometry = choice("layout", layout, layouts_of(2)), (stride, padding, dilation, groups)
    if layout == "NCHW" and activation is None and residual is None:
        return bare_conv2d(x, w, bias, geometry, precision)
    return _convolve(x, w, bias, residual, geometry, layout, activation, precision)


def conv1d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCW",
    activation: str | None = None,
    residual: Tensor | None = None,
    precision: str | None = None,
) -> Tensor:
    """`convkern.conv1d`."""
    layout, geometry = choice("layout", layout, layouts_of(1)), (stride, padding, dilation, groups)
    return _convolve(x, w, bias, residual, geometry, layout, activation, precision)


def conv_transpose2d(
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
    """`convkern.conv_transpose2d`."""
    x, w, bias = _prepared(x=x, w=w, bias=bias)
    axes = _axes(x, w, choice("layout", layout, layouts_of(2)))
    x, w, groups = _as_nchw(x, axes), _as_nchw(w, layout), integer("groups", groups, minimum=1)
    if x.shape[1] != w.shape[0] or x.shape[1] % groups:
        raise ValueError(
            f"w, with {w.shape[0]} channels in groups={groups}, does not fit the {x.shape[1]} of x"
        )
    extra = integers("output_padding", output_padding, 2, minimum=0)
    windows = transposed_windows(x.shape[2:], w.shape[2:], stride, padding, dilation, extra)
    if (windows[0].outputs, windows[1].outputs) == x.shape[2:]:
        return _from_nchw(_transpose(x, w, bias, windows, groups, precision), axes)
    # An output padding of a stride or more is the gradient of no convolution.
    whole = transposed_windows(x.shape[2:], w.shape[2:], stride, 0, dilation, (0, 0))
    edges = []
    for wanted, made in zip(windows[::-1], whole[::-1], strict=True):
        edges += [-wanted.padding[0], wanted.size + wanted.padding[0] - made.size]
    y = functional.pad(_transpose(x, w, None, whole, groups, precision), edges)
    return _from_nchw(y if bias is None else y + bias.view(y.shape[1], 1, 1), axes)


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
    axes = _axes(x, w, layout)
    if residual is not None:
        if residual.ndim != x.ndim:
            raise ValueError(
                f"residual must have the {x.ndim} axes of x, not {tuple(residual.shape)}"
            )
        residual = _as_nchw(residual, axes)
    x, w = _as_nchw(x, axes), _as_nchw(w, layout)
    settings = _parse(x, w, len(layout), geometry, precision)
    order = gives_channels_last(x, w)
    if activation is not None:
        activation = choice("activation", activation, ACTIVATIONS)
    if activation and may_differentiate():
        y = operators.convolve(x, w, bias, residual, None, order, *settings)
        return _from_nchw(getattr(functional, activation)(y), axes)
    return _from_nchw(operators.convolve(x, w, bias, residual, activation, order, *settings), axes)


def _transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    groups: int,
    precision: str | None,
) -> Tensor:
    shape = [x.shape[0], w.shape[1] * groups, windows[0].size, windows[1].size]
    order = gives_channels_last(x, w)
    return operators.transpose(x, w, bias, shape, order, *_settings(windows, groups, precision))


def _parse(
    x: Tensor, w: Tensor, rank: int, geometry: tuple[Any, ...], precision: str | None
) -> tuple[Any, ...]:
    """The operator's settings, for NCHW views of tensors that had `rank` axes with their batch."""
    groups = parse_groups(geometry[-1], x.shape[1], w.shape[0], w.shape[1])
    windows = parse_windows(x.shape[2 - rank :], w.shape[2 - rank :], *geometry[:-1])
    return _settings(windows, groups, precision)


def bare_conv2d(
    x: Tensor, w: Tensor, bias: Tensor | None, geometry: tuple[Any, ...], precision: str | None
) -> Tensor:
    """`conv2d` in NCHW with no residual or activation. A call seen before takes the shortcut."""
    tensors, settings = (x, w) if bias is None else (x, w, bias), (geometry, precision)
    if layer := shortcut.find(tensors, settings):
        return layer.run(*tensors)
    if not shortcut.may_serve(tensors):
        return _convolve(x, w, bias, None, geometry, "NCHW", None, precision)
    x, w, bias = _prepared(x=x, w=w, bias=bias)
    y = _convolve(x, w, bias, None, geometry, "NCHW", None, precision)
    arguments = gives_channels_last(x, w), _parse(x, w, 4, geometry, precision)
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
    down, across = windows
    strides, dilations = [down.stride, across.stride], [down.dilation, across.dilation]
    padding = [*down.padding, *across.padding]
    return strides, padding, dilations, groups, *captured_options(precision)


def _axes(x: Tensor, w: Tensor, layout: str) -> str:
    """The letters of the layout that `x` has axes for."""
    if w.ndim != len(layout):
        raise ValueError(f"w must have {len(layout)} axes, not shape {tuple(w.shape)}")
    if x.ndim not in (w.ndim - 1, w.ndim):
        raise ValueError(f"x must have {w.ndim - 1} or {w.ndim} axes, not shape {tuple(x.shape)}")
    return layout[-x.ndim :]


def _as_nchw(tensor: Tensor, axes: str) -> Tensor:
    if axes == "NCHW":
        return tensor
    for axis in "NH":
        if axis not in axes:
            tensor, axes = tensor[None], axis + axes
    return tensor.permute([axes.index(axis) for axis in "NCHW"])


def _from_nchw(tensor: Tensor, axes: str) -> Tensor:
    if axes == "NCHW":
        return tensor
    missing = [axis for axis in "NH" if axis not in axes]
    tensor = tensor.permute(["NCHW".index(axis) for axis in (*missing, *axes)])
    return tensor.squeeze([*range(len(missing))]) if missing else tensor
