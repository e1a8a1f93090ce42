"""Kernels for PyTorch's own convolution operators. Each first takes the kernel that it replaces."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from convkern.ops import dispatch
from convkern.ops.conv.ranks import RANKS
from convkern.torch.geometry import parse_pytorchs
from convkern.torch.layer import ChannelsLast, Layer, needs_of, outline, remember
from convkern.torch.passes import Pass
from convkern.torch.recall import Recall
from convkern.torch.tensors import TYPES, described
from convkern.tuning.options import Options

Sizes = Sequence[int]

_forwards: dict[Hashable, list[Pass]] = {}
_backwards: dict[Hashable, tuple[Pass, Layer, tuple[int, ...]] | None] = {}
recall = Recall()


def convolution(
    pytorchs: Callable[..., Tensor], x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any
) -> Tensor:
    """`aten::_convolution`, whose last two settings are whether cuDNN is on, and TF32 allowed."""
    tensors, options = (x, w) if bias is None else (x, w, bias), recall.options_for(w)
    switches = needs_of(tensors), options, dispatch.retirements
    key = *map(outline, tensors), *_hashable(*settings), switches
    if (passes := _forwards.get(key)) is None:
        passes = remember(_forwards, key, passes_of(tensors, settings[:6], options, settings[-1]))
    return passes[0].run(*tensors)[0] if passes else pytorchs(x, w, bias, *settings)


def convolution_backward(
    pytorchs: Callable[..., Any], dy: Tensor, x: Tensor, w: Tensor, bias_sizes: Any, *others: Any
) -> Any:
    *settings, needs = others
    options, tf32 = recall.options_for(w), x.dtype is torch.float32 and allows_tf32()
    switches = tf32, torch.backends.cudnn.enabled, options, dispatch.retirements
    key = outline(x), outline(w), outline(dy), *_hashable(*settings), *needs, switches
    if key not in _backwards:
        remember(_backwards, key, _backward((x, w, dy), settings, options, tf32, needs))
    if not (found := _backwards.get(key)):
        return pytorchs(dy, x, w, bias_sizes, *others)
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
        return [layer.forward(dtype, bias), *([layer.backward(wanted)] if any(wanted) else [])]
    return []


def allows_tf32() -> bool:
    cudnn = torch.backends.cudnn
    return bool(cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32)


def with_precision(options: Options, tf32: bool) -> Options:
    return options._replace(precision=options.precision or ("tf32" if tf32 else "auto"))


def _hashable(
    stride: Sizes, padding: Sizes, dilation: Sizes, transposed: bool, extra: Sizes, *others: Any
) -> tuple[Hashable, ...]:
    return *stride, None, *padding, None, *dilation, None, transposed, *extra, None, *others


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
