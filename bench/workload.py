"""A layer on PyTorch tensors: our call, the peer's, and the check against float64."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

import convkern as ck
from bench.rows import WrongResultError
from bench.settings import Settings
from convkern.layers import ConvLayer, Layer
from convkern.runtime.libraries import Array, Shape

DEVICE = "cuda:0"
CHECKED_ROWS = 64

Function = Callable[..., Array]
"""Takes a workload's two arrays."""


class Workload:
    """The arrays hold nothing until `fill`, so that planning alone does no work on the GPU."""

    def __init__(self, layer: Layer, settings: Settings) -> None:
        self.layer, self.settings = layer, settings
        self.call = layer.call(
            self._empty,
            dtype=settings.dtype,
            precision=settings.precision,
            direction=settings.direction,
        )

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
        return self._peer(*self._operands(first, second))

    def check(self, function: Function) -> float:
        """The relative L2 error of the first and last images, or of a sample of rows."""
        # The next result is likely to get this memory, where an old answer could hide a gap.
        function(*self.call.arrays).fill_(torch.nan)
        result = function(*self.call.arrays)
        if not torch.isfinite(result).all():
            raise WrongResultError("the result holds a NaN or an infinity")
        sample, expected = self.reference(*self.call.arrays)
        error = float((result[sample].double() - expected).norm() / expected.norm())
        if not error <= self.settings.tolerance:
            raise WrongResultError(f"error {error:.1e}, over {self.settings.tolerance:.0e}")
        return error

    def reference(self, first: Array, second: Array) -> tuple[list[int], Array]:
        """Some indices along the result's first axis, and what belongs there, in float64."""
        with _without_cudnn():
            return self._sample_and_reference(first, second)

    def _sample_and_reference(self, first: Array, second: Array) -> tuple[list[int], Array]:
        left, right = self._operands(first, second)
        count = 2 if isinstance(self.layer, ConvLayer) else CHECKED_ROWS
        sample = sorted({i * (len(left) - 1) // (count - 1) for i in range(count)})
        return sample, self._peer(left[sample].double().contiguous(), right.double().contiguous())

    def _empty(self, shape: Shape, dtype: str) -> Array:
        channels_last = len(shape) == 4 and self.settings.layout == "NHWC"
        order = torch.channels_last if channels_last else torch.contiguous_format
        return torch.empty(shape, dtype=getattr(torch, dtype), device=DEVICE, memory_format=order)

    def _operands(self, first: Array, second: Array) -> tuple[Array, Array]:
        """PyTorch takes as views the transposes that `sgemm` takes as flags."""
        flags = self.call.keywords
        return (
            first.T if flags.get("trans_a") else first,
            second.T if flags.get("trans_b") else second,
        )

    def _peer(self, left: Array, right: Array) -> Array:
        if isinstance(layer := self.layer, ConvLayer):
            return torch.nn.functional.conv2d(left, right, None, *geometry(layer))
        return torch.mm(left, right)


def geometry(layer: ConvLayer) -> tuple[int, int, int, int]:
    """What follows the bias among the arguments of `conv2d`, ours or PyTorch's."""
    return layer.stride, layer.pad, layer.dilation, layer.groups


def set_up_peer(tf32: bool) -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cuda.matmul.allow_tf32 = tf32


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Spares the reference a search among cuDNN's float64 algorithms."""
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = True
