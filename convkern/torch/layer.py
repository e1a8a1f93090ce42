"""A convolution on tensors of one description, and the steps of its two passes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import torch

from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.ops import dispatch
from convkern.runtime.libraries import Shape
from convkern.torch.geometry import Geometry
from convkern.torch.passes import Pass
from convkern.torch.steps import Cast, Step
from convkern.torch.tensors import dense
from convkern.tuning.options import Options

MOST_PASSES = 2048

T = TypeVar("T")
_requires_grad = attrgetter("requires_grad")


class ChannelsLast(NamedTuple):
    """Which of a layer's results are."""

    y: bool
    dx: bool
    dw: bool


@dataclass(frozen=True)
class Layer:
    """It computes in the type of `x`, and casts weights, a bias and gradients of other types."""

    x: Tensor
    w: Tensor
    y_shape: Shape
    geometry: Geometry
    channels_last: ChannelsLast
    device: torch.device
    options: Options
    retirements: int = field(default_factory=lambda: dispatch.retirements)
    """Tuning outdates its passes."""

    def __post_init__(self) -> None:
        if not self.geometry.has_gradients(self.x.shape, self.w.shape, self.y_shape):
            raise ValueError("an output_padding of a stride or more is no layer of its own")

    def forward(self, w_dtype: DType, bias: Tensor | None) -> Pass:
        """From `x`, `w` and any bias to the result, and the weights that it was made with."""
        return _forward(self, w_dtype, bias)

    def forward_steps(self, w_dtype: DType, bias: Tensor | None) -> list[Step]:
        """Any casts, and then the convolution."""
        x, steps = self.x, list[Step]()
        w = _cast(steps, replace(self.w, dtype=w_dtype), x.dtype)
        bias = bias and _cast(steps, bias, x.dtype)
        return [*steps, self.geometry.forward(x, w, bias, self.like_result("y"))]

    def backward(self, dtypes: Sequence[DType | None]) -> Pass:
        """From `x`, those weights and `dy` to each of the three gradients that has a type."""
        return _backward(self, *dtypes, *[None] * (3 - len(dtypes)))

    def laid_out(self, dy: torch.Tensor) -> torch.Tensor:
        """As in PyTorch, `dy` must lie as the result does. So its kernels are known beforehand."""
        return (
            dy.movedim(1, -1).contiguous().movedim(-1, 1)
            if self.channels_last.y
            else dy.contiguous()
        )

    def like_result(self, name: str) -> Tensor:
        return dense(name, self.x.dtype, self.y_shape, self.channels_last.y)


@lru_cache(MOST_PASSES)
def _forward(layer: Layer, w_dtype: DType, bias: Tensor | None) -> Pass:
    inputs = layer.x, replace(layer.w, dtype=w_dtype), *filter(None, [bias])
    steps = layer.forward_steps(w_dtype, bias)
    _, w, *_, y = steps[-1].arrays
    return Pass(inputs, steps, (y, w), layer.device, layer.options)


@lru_cache(MOST_PASSES)
def _backward(layer: Layer, *dtypes: DType | None) -> Pass:
    x, w, dy = inputs = layer.x, layer.w, layer.like_result("dy")
    geometry, last, steps, results = layer.geometry, layer.channels_last, list[Step](), []
    calls = (
        geometry.grad_input(w, dy, dense("dx", x.dtype, x.shape, last.dx)),
        geometry.grad_weight(x, dy, dense("dw", x.dtype, w.shape, last.dw)),
        geometry.grad_bias(dy, Tensor.dense("dbias", x.dtype, dy.shape[1:2])),
    )
    for call, dtype in zip(calls, dtypes, strict=True):
        steps += [call] if dtype else []
        results.append(dtype and _cast(steps, call.arrays[-1], dtype))
    return Pass(inputs, steps, results, layer.device, layer.options)


def _cast(steps: list[Step], tensor: Tensor, dtype: DType) -> Tensor:
    if tensor.dtype is dtype:
        return tensor
    steps.append(Cast((tensor, copy := replace(tensor, name=f"cast {tensor.name}", dtype=dtype))))
    return copy


def outline(tensor: torch.Tensor) -> tuple[Any, ...]:
    """All that a pass depends on of a plain tensor."""
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()


def needs_of(tensors: Sequence[torch.Tensor]) -> tuple[bool, ...]:
    """Whether `x`, `w` and any bias will each get a gradient."""
    if not torch.is_grad_enabled():
        return (False,) * len(tensors)
    return (*map(_requires_grad, tensors),)


def remember(table: dict[Hashable, T], key: Hashable, value: T) -> T:
    if len(table) >= MOST_PASSES:
        table.clear()
    table[key] = value
    return value
