"""A layer's gradients as workloads."""

import torch

from bench.settings import Settings
from bench.workload import Workload
from convkern.layers import ConvLayer, Layer
from convkern.runtime.libraries import Array


def workload_for(layer: Layer, settings: Settings) -> Workload:
    kinds = {"forward": Workload, "grad-input": Dgrad, "grad-weight": Wgrad}
    return kinds[settings.direction](layer, settings)


class _Gradient(Workload):
    """Its second array is `dy`."""

    layer: ConvLayer
    wanted: int
    """0 for the images, and 1 for the filters."""

    def __init__(self, layer: Layer, settings: Settings) -> None:
        super().__init__(layer, settings)
        self._like_result = self._empty(layer.shapes[self.wanted], settings.dtype)

    def peer(self, first: Array, second: Array) -> Array:
        return self._backward(self._like_result, first, second)

    def _backward(self, like_result: Array, other: Array, dy: Array) -> Array:
        """PyTorch reads only the shape and memory order of the array whose gradient is wanted."""
        layer, mask = self.layer, [i == self.wanted for i in range(3)]
        x, w = (other, like_result) if self.wanted else (like_result, other)
        stride, pad, dilation = ([n, n] for n in (layer.stride, layer.pad, layer.dilation))
        settings = None, stride, pad, dilation, False, [0, 0], layer.groups, mask
        return torch.ops.aten.convolution_backward(dy, x, w, *settings)[self.wanted]

    def _reference(self, *arrays: Array) -> Array:
        return self._backward(*(each.double().contiguous() for each in arrays))


class Dgrad(_Gradient):
    wanted = 0

    def _sample_and_reference(self, w: Array, dy: Array) -> tuple[list[int], Array]:
        sample = sorted({0, self.layer.n - 1})
        return sample, self._reference(self._like_result[sample], w, dy[sample])


class Wgrad(_Gradient):
    wanted = 1

    def _sample_and_reference(self, x: Array, dy: Array) -> tuple[list[int], Array]:
        return list(range(self.layer.k)), self._reference(self._like_result, x, dy)
