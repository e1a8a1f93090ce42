"""`conv_general_dilated`, with the arguments of `jax.lax`, as an fprop or a dgrad."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from convkern.ir.dim import ceil_div
from convkern.jax.convolution import Axes, Conv, convolve
from convkern.jax.explicit import resharded, with_auto_axes
from convkern.jax.precision import options_for
from convkern.ops.arguments import INTEGER_LIMIT, choice, integer, integers
from convkern.ops.conv.ranks import RANKS
from convkern.ops.conv.windows import Pair, Window
from convkern.runtime.libraries import Array, Shape
from convkern.runtime.libraries.base import dtype_of


def conv_general_dilated(
    lhs: Array,
    rhs: Array,
    window_strides: Sequence[int],
    padding: str | Sequence[Pair],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """`jax.lax.conv_general_dilated` for real floating types and one to three spatial axes."""
    lhs, rhs = jnp.asarray(lhs), jnp.asarray(rhs)
    _check_operands(lhs, rhs, preferred_element_type)
    stride = _steps("window_strides", window_strides, lhs)
    spacing = _steps("lhs_dilation", lhs_dilation, lhs)
    dilation = _steps("rhs_dilation", rhs_dilation, lhs)
    feature_groups = integer("feature_group_count", feature_group_count, minimum=1)
    batch_groups = integer("batch_group_count", batch_group_count, minimum=1)
    x_axes, w_axes, y_axes = numbers = _numbers(dimension_numbers, lhs, rhs)

    pairs = _pairs(padding, lhs, x_axes, _spans(rhs, w_axes, dilation), stride)
    if isinstance(padding, str) and max(spacing) > 1:
        raise ValueError(f"with lhs_dilation={spacing}, padding must be pairs, not {padding!r}")

    def of_lax(x: Array, w: Array) -> Array:
        settings = stride, pairs, spacing, dilation, numbers, feature_groups, batch_groups
        return lax.conv_general_dilated(x, w, *settings, None, preferred_element_type)

    result = jax.eval_shape(of_lax, *(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in (lhs, rhs)))
    groups, options = feature_groups * batch_groups, options_for(precision)
    conv = Conv("y", (x_axes, w_axes, y_axes), stride, pairs, dilation, groups, options)

    def general(x: Array, w: Array) -> Array:
        if x.dtype != result.dtype:
            x, w = (each.astype(np.promote_types(result.dtype, np.float32)) for each in (x, w))
        x = _move_groups(x, batch_groups, *x_axes[:2])
        is_transposed = max(spacing) > 1 == max(stride) and x.size
        route = _as_dgrad if is_transposed else _as_fprop
        return route(conv, spacing, result.shape, x, w).astype(result.dtype)

    images = jax.typeof(lhs).sharding.spec[x_axes[0]] if batch_groups == 1 else None
    y = with_auto_axes(general, PartitionSpec(*[None] * y_axes[0], images), lhs, rhs)
    return y if out_sharding is None else resharded(y, out_sharding)


def _check_operands(lhs: Array, rhs: Array, preferred_element_type: Any) -> None:
    if lhs.ndim - 2 not in RANKS:
        raise ValueError(f"lhs must have one to three spatial axes, not shape {lhs.shape}")
    if rhs.ndim != lhs.ndim:
        raise ValueError(f"rhs must have {lhs.ndim} axes, as lhs has, not shape {rhs.shape}")
    if dtype_of("lhs", lhs.dtype.name) is not dtype_of("rhs", rhs.dtype.name):
        raise TypeError(f"rhs has dtype {rhs.dtype} but lhs has dtype {lhs.dtype}")
    if preferred_element_type is not None:
        dtype_of("preferred_element_type", jnp.dtype(preferred_element_type).name)


def _steps(name: str, steps: Sequence[int] | None, lhs: Array) -> tuple[int, ...]:
    return integers(name, 1 if steps is None else np.asarray(steps), lhs.ndim - 2, minimum=1)


def _numbers(dimension_numbers: Any, lhs: Array, rhs: Array) -> lax.ConvDimensionNumbers:
    numbers = lax.conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    if any(sorted(axes) != list(range(lhs.ndim)) for axes in numbers):
        raise ValueError(f"dimension_numbers must name each of {lhs.ndim} axes once: {numbers}")
    return lax.ConvDimensionNumbers(*map(tuple, numbers))


def _spans(w: Array, axes: Axes, dilation: Sequence[int]) -> list[int]:
    return [
        Window(taps=w.shape[axis], dilation=step).span
        for axis, step in zip(axes[2:], dilation, strict=True)
    ]


def _pairs(
    padding: Any, x: Array, axes: Axes, spans: Sequence[int], stride: Sequence[int]
) -> tuple[Pair, ...]:
    if isinstance(padding, str):
        name = choice("padding", padding.upper(), ("SAME", "SAME_LOWER", "VALID"))
        padding = lax.padtype_to_pads([x.shape[axis] for axis in axes[2:]], spans, stride, name)
    pairs = [*map(np.asarray, padding)] if isinstance(padding, Iterable) else []
    if [pair.shape for pair in pairs] != [(2,)] * len(stride):
        raise ValueError(f"padding must have a pair for each spatial axis, not {padding!r}")
    side = partial(integer, "padding", minimum=-INTEGER_LIMIT, whole=padding)
    return tuple((side(before), side(after)) for before, after in pairs)


def _as_fprop(conv: Conv, spacing: Sequence[int], shape: Shape, x: Array, w: Array) -> Array:
    """XLA pads the axes that are to be cropped, or to have zeros between their pixels."""
    by_xla, by_library = [], []
    for pair, step in zip(conv.padding, spacing, strict=True):
        is_plain = min(pair) >= 0 and step == 1
        by_xla.append((0, 0, 0) if is_plain else (*pair, step - 1))
        by_library.append(pair if is_plain else (0, 0))
    conv = replace(conv, padding=tuple(by_library))
    return convolve(conv, shape, _padded(x, conv.axes[0], by_xla), w)


def _as_dgrad(conv: Conv, spacing: tuple[int, ...], shape: Shape, x: Array, w: Array) -> Array:
    """The dgrad of a convolution with flipped filters, whose stride is the spacing of `x`.

    Its padding is what `conv` lacks of a full one. Where `conv` has more, `x` gains zero pixels.
    """
    x_axes, w_axes, y_axes = conv.axes
    filters, channels, *taps = w_axes
    zeros, padding = [], []
    spans = _spans(w, w_axes, conv.dilation)
    for pair, span, step in zip(conv.padding, spans, spacing, strict=True):
        before, after = (span - 1 - side for side in pair)
        leading, trailing = max(ceil_div(-before, step), 0), max(-after // step, 0)
        zeros.append((leading, trailing, 0))
        padding.append((before + leading * step, max(after, 0)))
    axes = y_axes, (channels, filters, *taps), x_axes
    dgrad = replace(conv, wanted="x", axes=axes, stride=spacing, padding=tuple(padding))
    flipped = _move_groups(lax.rev(w, taps), conv.groups, filters, channels)
    return convolve(dgrad, shape, flipped, _padded(x, x_axes, zeros))


def _padded(x: Array, axes: Axes, zeros: Sequence[tuple[int, int, int]]) -> Array:
    """`x` with zeros before, after and between the pixels of each spatial axis."""
    if not any(map(any, zeros)):
        return x
    by_axis = dict(zip(axes[2:], zeros, strict=True))
    return lax.pad(x, x.dtype.type(0), [by_axis.get(axis, (0, 0, 0)) for axis in range(x.ndim)])


def _move_groups(array: Array, groups: int, source: int, destination: int) -> Array:
    """Cuts one axis into groups, and lays them end to end along another."""
    if groups == 1:
        return array
    shape = list(array.shape)
    shape[source] //= groups
    grouped = array.reshape(*shape[:source], groups, *shape[source:])
    shape[destination] *= groups
    return jnp.moveaxis(grouped, source, destination).reshape(shape)
