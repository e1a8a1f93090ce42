"""The convolutions that a running model is likely to call next, read from its modules.

None of the model's code runs: a module is read only through its `__dict__`. The modules are taken
to run in the order in which they were registered, each on the latest images that have its channels.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil, floor
from types import FrameType, SimpleNamespace
from typing import NamedTuple

from torch import nn

from convkern.ir.tensor import Tensor
from convkern.runtime.libraries import Shape
from convkern.torch.geometry import parse
from convkern.torch.layer import Layer
from convkern.torch.tensors import dense

REACH = 8
"""How many inputs and results back a branch, such as a residual block's shortcut, may start."""

_CONVOLUTION = nn.modules.conv._ConvNd
_POOLS = nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d, nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d
_CALL = nn.Module.__call__.__code__


class Guess(NamedTuple):
    layer: Layer
    has_bias: bool


class _Site(NamedTuple):
    """A convolution or a pool."""

    module: nn.Module
    is_in_a_gate: bool
    """Whether it is part of a squeeze-and-excitation, which works on one pixel."""


def shapes_of(layer: Layer) -> list[Shape]:
    """Those of its input and its result, unless they are the one pixel of a gate."""
    return [shape for shape in (layer.x.shape, layer.y_shape) if max(shape[2:]) > 1]


def layers_after(layer: Layer, recent: Iterable[Shape]) -> Iterator[Guess]:
    """What follows the module that is calling `layer`. The `recent` shapes end with its own."""
    shapes = [shape for shape in recent if len(shape) == layer.x.ndim] or [layer.y_shape]
    pools: list[SimpleNamespace] = []
    for module, is_in_a_gate in _sites_to_come():
        settings = SimpleNamespace(**vars(module))
        if not issubclass(type(module), _CONVOLUTION):
            pools.append(settings)
            continue
        with suppress(AttributeError, TypeError, ValueError):  # It does not fit these images.
            pixels = _pixels(settings.in_channels, shapes, pools)
            pixels = [1] * len(pixels) if is_in_a_gate else pixels
            guess = _guess(layer, settings, (layer.x.shape[0], settings.in_channels, *pixels))
            shapes += shapes_of(guess.layer)
            yield guess
        pools.clear()


def _sites_to_come() -> list[_Site]:
    """Those of the outermost module on this thread's stack that follow the innermost."""
    running = [*_running(sys._getframe())]
    sites = [*_sites(running[-1], set())] if running else []
    places = (place for place, site in enumerate(sites, 1) if site.module is running[0])
    return sites[next(places, len(sites)) :]


def _running(frame: FrameType | None) -> Iterator[nn.Module]:
    while frame:
        if frame.f_code is _CALL:
            yield frame.f_locals["self"]
        frame = frame.f_back


def _sites(parent: nn.Module, visited: set[int]) -> Iterator[_Site]:
    children = [each for each in vars(parent)["_modules"].values() if each is not None]
    is_a_gate = _are_a_gate([each for each in children if issubclass(type(each), _CONVOLUTION)])
    for child in children:
        if id(child) not in visited:
            visited.add(id(child))
            if issubclass(type(child), (_CONVOLUTION, *_POOLS)):
                yield _Site(child, is_a_gate)
            yield from _sites(child, visited)


def _are_a_gate(convolutions: Sequence[nn.Module]) -> bool:
    """A gate is two pointwise layers, which narrow the channels and widen them again."""
    if len(convolutions) != 2:
        return False
    first, second = (SimpleNamespace(**vars(each)) for each in convolutions)
    are_pointwise = {*first.kernel_size, *second.kernel_size} == {1}
    return are_pointwise and first.out_channels == second.in_channels < second.out_channels


def _pixels(channels: int, shapes: Sequence[Shape], pools: Iterable[SimpleNamespace]) -> list[int]:
    """Channels that no recent images have come from a concatenation or a split of the latest."""
    fitting = [shape for shape in shapes[-REACH:] if shape[1] == channels]
    _, _, *pixels = (fitting or shapes)[-1]
    for pool in pools:
        pixels = [_pooled(size, pool, axis) for axis, size in enumerate(pixels)]
    return pixels


def _pooled(size: int, pool: SimpleNamespace, axis: int) -> int:
    taps, stride, padding = (
        each if isinstance(each, int) else each[axis % len(each)]
        for each in (pool.kernel_size, pool.stride, pool.padding)
    )
    return int((ceil if pool.ceil_mode else floor)((size + 2 * padding - taps) / stride)) + 1


def _guess(like: Layer, conv: SimpleNamespace, x_shape: Shape) -> Guess:
    """It has the type, the layout and the options of the layer that is running."""
    sides = (conv.out_channels, conv.in_channels)[:: -1 if conv.transposed else 1]
    w_shape = sides[0], sides[1] // conv.groups, *conv.kernel_size
    extra = [conv.output_padding] * conv.transposed
    settings = conv.stride, conv.padding, conv.dilation, conv.groups, *extra
    geometry, y_shape = parse(x_shape, w_shape, settings)
    x = dense("x", like.x.dtype, x_shape, like.channels_last.y)
    w = Tensor.dense("w", like.w.dtype, w_shape)
    if type(weight := conv._parameters.get("weight")) is nn.Parameter and weight.shape == w_shape:
        w = replace(w, strides=weight.stride())
    layer = replace(like, x=x, w=w, y_shape=y_shape, geometry=geometry)
    return Guess(layer, conv._parameters.get("bias") is not None)
