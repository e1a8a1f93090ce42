"""The library's functions on tensors, with autograd and autocast. Their arguments are the same."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional

from convkern.ir.special import ACTIVATIONS
from convkern.ops.arguments import check_is_real, choice
from convkern.ops.conv.functions import Padding, Sizes
from convkern.ops.conv.layouts import layouts_of
from convkern.ops.conv.ranks import CHANNELS_FIRST, check_ranks, of_each_rank
from convkern.torch import operators, shortcut
from convkern.torch.dispatcher import may_differentiate
from convkern.torch.geometry import Geometry, parse
from convkern.torch.tensors import (
    PRODUCT_TYPES,
    autocast_dtype,
    check,
    described,
    gives_channels_last,
)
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
    if _is_first(layout, rank) and activation is None and residual is None:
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
    settings = stride, padding, dilation, groups, output_padding
    tensors = (x, w) if bias is None else (x, w, bias)
    if _is_first(layout, rank) and (found := shortcut.find(rank, tensors, (precision, *settings))):
        return found.run(*tensors)
    x, w, bias = _prepared(x=x, w=w, bias=bias)
    axes = _axes("conv_transpose{}d", rank, x, w, layout)
    x, w = _for_operator(x, axes), _for_operator(w, layout)
    geometry, shape = parse(x.shape, w.shape, settings)
    if geometry.has_gradients(x.shape, w.shape, shape):
        return _for_caller(_transpose(x, w, bias, geometry, shape, precision), axes)
    plain, whole = parse(x.shape, w.shape, (stride, 0, dilation, groups, 0))
    edges = []
    for axis in range(-1, -rank - 1, -1):
        before = geometry.padding[axis][0]
        edges += [-before, shape[axis] + before - whole[axis]]
    y = functional.pad(_transpose(x, w, None, plain, whole, precision), edges)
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
    settings = *parse(x.shape, w.shape, geometry)[0].for_operator(), *captured_options(precision)
    order = gives_channels_last(x, w)
    if activation is not None:
        check_is_real("activation", PRODUCT_TYPES[x.dtype])
        activation = choice("activation", activation, ACTIVATIONS)
    if activation and may_differentiate():
        y = operators.convolve(x, w, bias, residual, None, order, *settings)
        return _for_caller(getattr(functional, activation)(y), axes)
    return _for_caller(operators.convolve(x, w, bias, residual, activation, order, *settings), axes)


def _transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    shape: Sequence[int],
    precision: str | None,
) -> Tensor:
    settings = *geometry.for_operator(), *captured_options(precision)
    return operators.transpose(x, w, bias, [*shape], gives_channels_last(x, w), *settings)


def bare_conv(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    geometry: tuple[Any, ...],
    precision: str | None,
) -> Tensor:
    """Channels first, with no residual or activation."""
    tensors = (x, w) if bias is None else (x, w, bias)
    if found := shortcut.find(rank, tensors, (precision, *geometry)):
        return found.run(*tensors)
    return _convolve(rank, x, w, bias, None, geometry, CHANNELS_FIRST[rank], None, precision)


def _is_first(layout: object, rank: int) -> bool:
    return isinstance(layout, str) and layout == CHANNELS_FIRST[rank]


def _prepared(**tensors: Any) -> list[Any]:
    """The tensors, checked and in the type that autocast asks for."""
    for turn, (name, tensor) in enumerate(tensors.items()):
        if not isinstance(tensor, Tensor) and (turn < 2 or tensor is not None):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    tensors = {name: _autocast(tensor) for name, tensor in tensors.items()}
    check(PRODUCT_TYPES, **tensors)
    return [*tensors.values()]


def _autocast(tensor: Tensor | None) -> Tensor | None:
    is_kept = tensor is None or tensor.dtype == autocast_dtype(tensor)
    return tensor if is_kept else tensor.to(autocast_dtype(tensor))  # type: ignore[union-attr]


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
