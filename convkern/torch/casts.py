"""Autocast's casts of a weight and its gradient, at less cost to the host than `Tensor.to`."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from convkern.kernels import cast as kernel
from convkern.runtime import driver
from convkern.runtime.executable import Executable
from convkern.runtime.libraries import DeviceLibrary, library_of
from convkern.torch.tensors import TYPES, described

LARGEST = 1 << 20
"""In elements. From here on the GPU's time counts for more, and PyTorch's kernel has vectors."""


class Cast:
    """For plain tensors that are all of one shape, type, device and strides."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self.run: Callable[[Tensor], Tensor] = self._first

    def _first(self, x: Tensor) -> Tensor:
        y = x.to(self._dtype)
        # PyTorch keeps the strides of a tensor that has no gaps.
        if x.is_cuda and x.stride() == y.stride() and 0 < x.numel() < LARGEST:
            self.run = _launcher(x, y)
        return y


def _launcher(x: Tensor, y: Tensor) -> Callable[[Tensor], Tensor]:
    library, ordinal, dtype = cast(DeviceLibrary, library_of(Tensor)), x.get_device(), y.dtype
    program = kernel.cast(TYPES[x.dtype], TYPES[dtype], x.numel())
    launch = Executable(program, driver.device(ordinal), ("x", "out")).launch
    allocate = library.allocator(described("out", y), y)

    def run(x: Tensor) -> Tensor:
        if library.current_device() == ordinal:
            try:
                out = allocate()
                launch((x.data_ptr(), out.data_ptr()), library.stream(ordinal))
                return out
            except driver.NoContextError:  # A thread has none until its first use of CUDA.
                pass
        return x.to(dtype)

    return run
