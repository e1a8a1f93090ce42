"""Kernels for PyTorch's own convolution operators. Each first takes the kernel that it replaces.

A network of small layers runs as fast as the host can queue them, so the keys of a warm call are
spelt out in place, and not built by helpers.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from convkern.ops import dispatch
from convkern.ops.conv.ranks import RANKS
from convkern.torch import speculation
from convkern.torch.geometry import parse_pytorchs
from convkern.torch.layer import ChannelsLast, Layer, needs_of, outline, remember
from convkern.torch.passes import Pass
from convkern.torch.recall import Recall
from convkern.torch.tensors import TYPES, described
from convkern.tuning.options import Options

_has_cudnn = torch._C._get_cudnn_enabled
_precision_of = getattr(torch._C, "_get_fp32_precision_getter", None)
"""These are behind the switches of `torch.backends.cudnn`, whose properties take a microsecond."""

_forwards: dict[Hashable, list[Pass]] = {}
_backwards: dict[Hashable, tuple[Pass, Layer, tuple[int, ...]] | None] = {}
recall = Recall()


def convolution(
    pytorchs: Callable[..., Tensor], x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any
) -> Tensor:
    """`aten::_convolution`, whose last two settings are whether cuDNN is on, and TF32 allowed."""
    stride, padding, dilation, transposed, extra, groups, _, _, has_cudnn, tf32 = settings
    options = recall.options_for(w)
    key = (
        (x.shape, x.stride(), x.dtype, x.get_device(), x.requires_grad),
        (w.shape, w.stride(), w.dtype, w.get_device(), w.requires_grad),
        bias is not None and (outline(bias), bias.requires_grad),
        (*stride, None, *padding, None, *dilation, None, *extra, transposed, groups),
        (has_cudnn, tf32, torch.is_grad_enabled(), options, dispatch.retirements),
    )
    tensors = (x, w) if bias is None else (x, w, bias)
    if (passes := _forwards.get(key)) is None:
        passes = remember(_forwards, key, passes_of(tensors, settings[:6], options, tf32))
    return passes[0].run(*tensors)[0] if passes else pytorchs(x, w, bias, *settings)


def convolution_backward(
    pytorchs: Callable[..., Any], dy: Tensor, x: Tensor, w: Tensor, *others: Any
) -> Any:
    _, stride, padding, dilation, transposed, extra, groups, needs = others
    options, tf32 = recall.options_for(w), x.dtype is torch.float32 and allows_tf32()
    key = (
        (x.shape, x.stride(), x.dtype, x.get_device()),
        (w.shape, w.stride(), w.dtype, w.get_device()),
        (dy.shape, dy.dtype, dy.get_device()),
        (*stride, None, *padding, None, *dilation, None, *extra, transposed, groups, *needs),
        (_has_cudnn(), tf32, options, dispatch.retirements),
    )
    try:
        found = _backwards[key]
    except KeyError:
        found = remember(_backwards, key, _backward((x, w, dy), others[1:-1], options, tf32, needs))
    if not found:
        return pytorchs(dy, x, w, *others)
    backward, layer, strides = found
    return backward.run(x, w, dy if dy.stride() == strides else layer.laid_out(dy))


def passes_of(
    tensors: Sequence[Tensor], settings: Sequence[Any], options: Options, tf32: bool
) -> list[Pass]:
    """The forward pass and any backward pass to come, or none if the call is left to PyTorch."""
    with suppress(TypeError, ValueError):
        layer = _layer(tensors, settings, options, tf32)
        dtype, bias = layer.x.dtype, described("bias", tensors[2]) if tensors[2:] else None
        wanted = [dtype if each else None for each in needs_of(tensors)]
        passes = [layer.forward(dtype, bias), *([layer.backward(wanted)] if any(wanted) else [])]
        speculation.look_ahead(layer, passes[0], dtype)
        return passes
    return []


def allows_tf32() -> bool:
    if _precision_of:
        return bool(_precision_of("cuda", "conv") == "tf32")
    return bool(torch.backends.cudnn.allow_tf32)


def with_precision(options: Options, tf32: bool) -> Options:
    return options._replace(precision=options.precision or ("tf32" if tf32 else "auto"))


def _backward(
    tensors: Sequence[Tensor], settings: Sequence[Any], options: Options, tf32: bool, needs: Any
) -> tuple[Pass, Layer, tuple[int, ...]] | None:
    with suppress(TypeError, ValueError):
        layer = _layer(tensors, settings, options, tf32)
        if tensors[2].shape == layer.y_shape:
            wanted = [layer.x.dtype if each else None for each in needs]
            return layer.backward(wanted), layer, layer.like_result("dy").strides
    return None


def _layer(
    tensors: Sequence[Tensor], settings: Sequence[Any], options: Options, tf32: bool
) -> Layer:
    """It raises for what the library lacks, and for what PyTorch has its own errors for."""
    x, w, *_ = tensors
    are_alike = all((each.dtype, each.device) == (x.dtype, x.device) for each in tensors)
    if not (are_alike and x.dtype in TYPES and x.ndim == w.ndim and x.ndim - 2 in RANKS):
        raise TypeError
    if not all(map(Tensor.numel, tensors)):
        raise ValueError
    geometry, y_shape = parse_pytorchs(x.shape, w.shape, settings)
    last = ChannelsLast(*[_gives_channels_last(x, w, settings)] * 3)
    options = with_precision(options, tf32 and x.dtype is torch.float32)
    return Layer(described("x", x), described("w", w), y_shape, geometry, last, x.device, options)


def _gives_channels_last(x: Tensor, w: Tensor, settings: Sequence[Any]) -> bool:
    """Whether the kernel that PyTorch would choose does. It makes a signal a contiguous image."""
    backend = torch._C._select_conv_backend(x, w, None, *settings)
    if x.ndim == 3:
        x, w = x.contiguous().unsqueeze(2), w.unsqueeze(2)
    memory_format = torch._C._conv_determine_backend_memory_format(x, w, backend)
    return bool(memory_format != torch.contiguous_format)
