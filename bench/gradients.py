"""A layer's gradients as workloads."""

import torch

import convkern as ck
from bench.experiments import Settings
from bench.workload import Workload
from convkern.layers import ConvLayer, Layer, LayerCall
from convkern.runtime.libraries import Array


def workload_for(layer: Layer, settings: Settings) -> Workload:
    kinds = {"forward": Workload, "grad_input": InputGradient, "grad_weight": WeightGradient}
    return kinds[settings.direction](layer, settings)


class _Gradient(Workload):
    """Its second array is `dy`."""

    layer: ConvLayer

    def __init__(self, layer: Layer, settings: Settings) -> None:
        super().__init__(layer, settings)
        self._x, self._w = self.call.arrays
        self._dy = self._empty(self.layer.shapes[2], settings.dtype)

    def _backward(self, x: Array, w: Array, dy: Array, wanted: int) -> Array:
        """PyTorch reads only the shape and memory order of the array whose gradient is wanted."""
        layer, mask = self.layer, [i == wanted for i in range(3)]
        stride, pad, dilation = ([n, n] for n in (layer.stride, layer.pad, layer.dilation))
        settings = None, stride, pad, dilation, False, [0, 0], layer.groups, mask
        return torch.ops.aten.convolution_backward(dy, x, w, *settings)[wanted]


class InputGradient(_Gradient):
    def __init__(self, layer: Layer, settings: Settings) -> None:
        super().__init__(layer, settings)
        self.call = LayerCall(ck.conv2d_grad_input, (self._w, self._dy), self.call.keywords)

    def arguments(self, first: Array, second: Array) -> tuple[object, ...]:
        return self.layer.shapes[0], first, second

    def peer(self, first: Array, second: Array) -> Array:
        return self._backward(self._x, first, second, 0)

    def _sample_and_reference(self) -> tuple[list[int], Array]:
        sample = sorted({0, self.layer.n - 1})
        arrays = (
            each.double().contiguous() for each in (self._x[sample], self._w, self._dy[sample])
        )
        x, w, dy = arrays
        return sample, self._backward(x, w, dy, 0)


class WeightGradient(_Gradient):
    def __init__(self, layer: Layer, settings: Settings) -> None:
        super().__init__(layer, settings)
        self.call = LayerCall(ck.conv2d_grad_weight, (self._x, self._dy), self.call.keywords)

    def arguments(self, first: Array, second: Array) -> tuple[object, ...]:
        return first, self.layer.shapes[1], second

    def peer(self, first: Array, second: Array) -> Array:
        return self._backward(first, self._w, second, 1)

    def _sample_and_reference(self) -> tuple[list[int], Array]:
        x, w, dy = (each.double().contiguous() for each in (self._x, self._w, self._dy))
        return list(range(self.layer.k)), self._backward(x, w, dy, 1)
