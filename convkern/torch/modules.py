"""PyTorch's modules on the library's kernels. They add no state, so a module can change class.

A graph that is recorded to run elsewhere gets PyTorch's own convolution, as ours needs Python.
"""

from types import FunctionType
from typing import Any

from torch import Tensor, compiler, nn
from torch._C import _get_tracing_state
from torch.fx import Proxy
from torch.jit import is_scripting, unused
from torch.nn import functional

from convkern.ops.conv.ranks import CHANNELS_FIRST
from convkern.torch.functions import bare_conv, conv_transpose

_EXPORTING = "_is_exporting_flag" if hasattr(compiler, "is_exporting") else "_is_compiling_flag"
"""The flag that `torch.export` sets. Some Dynamos take `is_exporting()` to be always true."""


def _renamed(method: FunctionType) -> Any:
    """TorchScript cannot call `super()`, and knows a method by the name of its function."""
    name = "_pytorchs_forward"
    return FunctionType(method.__code__, method.__globals__, name, method.__defaults__)


class Converted(nn.Module):  # type: ignore[misc]
    """The base of all six modules. Each also inherits from PyTorch's of its name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        mark_as_leaf(self)

    def __repr__(self) -> str:
        return f"convkern.{super().__repr__()}"


class _Conv(Converted):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if is_scripting() or _is_recorded(input):
            return self._pytorchs_forward(input, weight, bias)
        x, padding = _padded(self, input)
        geometry = _collapsed(self.stride), padding, _collapsed(self.dilation), self.groups
        rank = len(self.kernel_size)
        return bare_conv(rank, _as_pytorch_reads(rank, x), weight, bias, geometry, None)


class _ConvTranspose(Converted):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if is_scripting() or _is_recorded(input):
            return self._pytorchs_forward(input, output_size)
        rank, settings = len(self.kernel_size), _transposed_settings(self, input, output_size)
        x, layout = _as_pytorch_reads(rank, input), CHANNELS_FIRST[rank]
        return conv_transpose(rank, x, self.weight, self.bias, *settings, layout=layout)


class Conv1d(_Conv, nn.Conv1d):  # type: ignore[misc]
    """`torch.nn.Conv1d`, with the same arguments and parameters."""

    _pytorchs_forward = _renamed(nn.Conv1d._conv_forward)


class Conv2d(_Conv, nn.Conv2d):  # type: ignore[misc]
    """`torch.nn.Conv2d`, with the same arguments and parameters."""

    _pytorchs_forward = _renamed(nn.Conv2d._conv_forward)


class Conv3d(_Conv, nn.Conv3d):  # type: ignore[misc]
    """`torch.nn.Conv3d`, with the same arguments and parameters."""

    _pytorchs_forward = _renamed(nn.Conv3d._conv_forward)


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):  # type: ignore[misc]
    """`torch.nn.ConvTranspose1d`, with the same arguments and parameters."""

    _pytorchs_forward = _renamed(nn.ConvTranspose1d.forward)


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):  # type: ignore[misc]
    """`torch.nn.ConvTranspose2d`, with the same arguments and parameters."""

    _pytorchs_forward = _renamed(nn.ConvTranspose2d.forward)


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):  # type: ignore[misc]
    """`torch.nn.ConvTranspose3d`, with the same arguments and parameters."""

    _pytorchs_forward = _renamed(nn.ConvTranspose3d.forward)


def mark_as_leaf(module: nn.Module) -> None:
    """`torch.fx` keeps a module whole, hooks and all, if the instance claims to be PyTorch's."""
    module.__module__ = nn.Conv2d.__module__


@unused  # type: ignore[untyped-decorator]
def _is_recorded(x: Tensor) -> bool:
    """Whether `jit.trace`, `torch.fx` or `torch.export` is recording, as ONNX exporters do."""
    return bool(_get_tracing_state() or isinstance(x, Proxy) or getattr(compiler, _EXPORTING))


def _as_pytorch_reads(rank: int, x: Tensor) -> Tensor:
    """It makes a signal contiguous, so that the result is too, and models call `view` on that."""
    return x.contiguous() if rank == 1 and isinstance(x, Tensor) else x


def _padded(module: nn.Module, x: Tensor) -> tuple[Tensor, Any]:
    """The images, and the padding with zeros that is left to the convolution."""
    if module.padding_mode == "zeros":
        return x, _collapsed(module.padding)
    return functional.pad(x, module._reversed_padding_repeated_twice, module.padding_mode), 0


def _transposed_settings(
    module: nn.Module, x: Tensor, output_size: list[int] | None = None
) -> tuple[Any, ...]:
    """What follows the bias among the arguments of a transposed convolution."""
    stride, padding, dilation = module.stride, module.padding, module.dilation
    taps = module.kernel_size
    extra = module._output_padding(x, output_size, stride, padding, taps, len(taps), dilation)
    return *map(_collapsed, (stride, padding, extra)), module.groups, _collapsed(dilation)


def _collapsed(setting: Any) -> Any:
    """One number if all axes share it, which is quicker to look up. PyTorch allows `(n,)` too."""
    return setting[0] if setting[0] == setting[-1] == setting[len(setting) // 2] else setting
