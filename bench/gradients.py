"""A layer's gradients as workloads."""

import torch

from bench.settings import Settings
from bench.workload import Workload, empty
from convkern.layers import ConvLayer, Layer
from convkern.layers.conv import SETTINGS
from convkern.runtime.libraries import Array


def workload_for(layer: Layer, settings: Settings) -> Workload:
    return (Workload if settings.direction == "forward" else Gradient)(layer, settings)


class Gradient(Workload):
    """One of its arrays is `dy`: the first for a transposed layer, and else the second."""

    layer: ConvLayer

    def __init__(self, layer: Layer, settings: Settings) -> None:
        super().__init__(layer, settings)
        self._wanted = ("grad-input", "grad-weight").index(settings.direction)
        self._like_result = empty(layer.shapes[self._wanted], settings.dtype, settings.layout)

    def peer(self, first: Array, second: Array) -> Array:
        """PyTorch reads only the shape and memory order of the array whose gradient is wanted."""
        layer, operands = self.layer, self._operands(first, second)
        dy, other = operands if layer.transposed else reversed(operands)
        x, w = (other, self._like_result) if self._wanted else (self._like_result, other)
        settings = *map(layer.per_axis, SETTINGS), layer.transposed, [0] * layer.rank, layer.groups
        mask = [i == self._wanted for i in range(3)]
        return torch.ops.aten.convolution_backward(dy, x, w, None, *settings, mask)[self._wanted]
