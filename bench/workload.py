"""A layer on PyTorch tensors: our call, the peer's, and the check against float64."""

from collections.abc import Callable

import torch

import convkern as ck
from bench import planning, reference
from bench.rows import WrongResultError
from bench.settings import Settings
from convkern.layers import ConvLayer, Layer
from convkern.layers.conv import Setting
from convkern.profiler.arrays import widened
from convkern.runtime.libraries import Array, Shape

DEVICE = "cuda:0"

Function = Callable[..., Array]
"""Takes a workload's two arrays."""


class Workload:
    """The arrays hold nothing until `fill`, so that planning alone does no work on the GPU."""

    def __init__(self, layer: Layer, settings: Settings) -> None:
        self.layer, self.settings = layer, settings
        self.call = planning.call_for(layer, settings, empty)

    @property
    def flops(self) -> int:
        """A complex multiply-add is four real ones."""
        return self.layer.flops * (4 if self.settings.dtype.startswith("complex") else 1)

    def fill(self) -> "Workload":
        torch.manual_seed(0)
        for array in self.call.arrays:
            array.normal_()
        return self

    def plan(self) -> ck.Plan:
        return ck.plan(self.call.function, *self.call.arguments, **self.call.keywords)

    def ours(self, first: Array, second: Array) -> Array:
        return self.call.on(first, second).run()

    def peer(self, first: Array, second: Array) -> Array:
        layer, operands = self.layer, self._operands(first, second)
        if not isinstance(layer, ConvLayer):
            return torch.mm(*operands)
        convolve = getattr(torch, f"conv{'_transpose' * layer.transposed}{layer.rank}d")
        stride, pad, dilation, groups = geometry(layer)
        return convolve(*operands, stride=stride, padding=pad, dilation=dilation, groups=groups)

    def check(self, function: Function) -> float:
        """The relative L2 error of the sample that `reference` takes."""
        # The next result is likely to get this memory, where an old answer could hide a gap.
        function(*self.call.arrays).fill_(torch.nan)
        result = self._with_pytorchs_axes(function(*self.call.arrays))
        if not torch.isfinite(result).all():
            raise WrongResultError("the result holds a NaN or an infinity")
        sample, expected = self.reference(*self.call.arrays)
        error = float((widened(result[sample]) - expected).norm() / expected.norm())
        if not error <= self.settings.tolerance:
            raise WrongResultError(f"error {error:.1e}, over {self.settings.tolerance:.0e}")
        return error

    def reference(self, first: Array, second: Array) -> reference.Sample:
        """An index into the result with PyTorch's axes, and what belongs there, in float64."""
        operands = self._operands(first, second)
        if isinstance(self.layer, ConvLayer):
            return reference.of_convolution(self.layer, self.settings.direction, *operands)
        return reference.of_product(*operands)

    def _operands(self, first: Array, second: Array) -> tuple[Array, Array]:
        """PyTorch takes as views the transposes that `sgemm` takes as flags."""
        flags = self.call.keywords
        return (
            first.T if flags.get("trans_a") else self._with_pytorchs_axes(first),
            second.T if flags.get("trans_b") else self._with_pytorchs_axes(second),
        )

    def _with_pytorchs_axes(self, array: Array) -> Array:
        return array.movedim(-1, 1) if self.call.keywords.get("layout", "").endswith("C") else array


def empty(shape: Shape, dtype: str, layout: str) -> Array:
    """A tensor whose second axis, the channels, lies in memory as `layout` says."""
    first, channels, *pixels = shape
    if layout == "NHWC":
        return empty((first, *pixels, channels), dtype, "NCHW").movedim(-1, 1)
    return torch.empty(shape, dtype=getattr(torch, dtype), device=DEVICE)


def geometry(layer: ConvLayer) -> tuple[Setting, Setting, Setting, int]:
    """What follows the bias among the arguments of `conv2d`, ours or PyTorch's."""
    return layer.stride, layer.pad, layer.dilation, layer.groups


def set_up_peer(tf32: bool) -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cuda.matmul.allow_tf32 = tf32
