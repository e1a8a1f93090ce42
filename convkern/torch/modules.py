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

from convkern.torch.functions import bare_conv2d, conv_transpose2d

_EXPORTING = "_is_exporting_flag" if hasattr(compiler, "is_exporting") else "_is_compiling_flag"
"""The flag that `torch.export` sets. Some Dynamos take `is_exporting()` to be always true."""


def _renamed(method: FunctionType, name: str) -> Any:
    """TorchScript cannot call `super()`, and knows a method by the name of its function."""
    return FunctionType(method.__code__, method.__globals__, name, method.__defaults__)


class Conv2d(nn.Conv2d):  # type: ignore[misc]
    """`torch.nn.Conv2d`, with the same arguments and parameters."""

    _pytorchs_forward = _renamed(nn.Conv2d._conv_forward, "_pytorchs_forward")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        mark_as_leaf(self)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if is_scripting() or _is_recorded(input):
            return self._pytorchs_forward(input, weight, bias)
        x, padding = padded(self, input)
        geometry = pair(self.stride), padding, pair(self.dilation), self.groups
        return bare_conv2d(x, weight, bias, geometry, None)


class ConvTranspose2d(nn.ConvTranspose2d):  # type: ignore[misc]
    """`torch.nn.ConvTranspose2d`, with the same arguments and parameters."""

    _pytorchs_forward = _renamed(nn.ConvTranspose2d.forward, "_pytorchs_forward")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        mark_as_leaf(self)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if is_scripting() or _is_recorded(input):
            return self._pytorchs_forward(input, output_size)
        settings = transposed_settings(self, input, output_size)
        return conv_transpose2d(input, self.weight, self.bias, *settings)


def mark_as_leaf(module: nn.Module) -> None:
    """`torch.fx` keeps a module whole, hooks and all, if the instance claims to be PyTorch's."""
    module.__module__ = nn.Conv2d.__module__


@unused  # type: ignore[untyped-decorator]
def _is_recorded(x: Tensor) -> bool:
    """Whether `jit.trace`, `torch.fx` or `torch.export` is recording, as ONNX exporters do."""
    return bool(_get_tracing_state() or isinstance(x, Proxy) or getattr(compiler, _EXPORTING))


def padded(module: nn.Conv2d, x: Tensor) -> tuple[Tensor, Any]:
    """The images, and the padding with zeros that is left to the convolution."""
    if module.padding_mode == "zeros":
        return x, pair(module.padding)
    return functional.pad(x, module._reversed_padding_repeated_twice, module.padding_mode), 0


def transposed_settings(
    module: nn.ConvTranspose2d, x: Tensor, output_size: list[int] | None = None
) -> tuple[Any, ...]:
    """What follows the bias among the arguments of `conv_transpose2d`."""
    stride, padding, dilation = module.stride, module.padding, module.dilation
    extra = module._output_padding(x, output_size, stride, padding, module.kernel_size, 2, dilation)
    return pair(stride), pair(padding), pair(extra), module.groups, pair(dilation)


def pair(setting: Any) -> Any:
    """One number if both axes share it, which is quicker to look up. PyTorch allows `(n,)` too."""
    return setting[0] if len(setting) in (1, 2) and setting[0] == setting[-1] else setting
