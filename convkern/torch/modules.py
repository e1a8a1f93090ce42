"""PyTorch's modules on the library's kernels. They add no state, so a module can change class."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from convkern.torch.functions import bare_conv2d, conv_transpose2d


class Conv2d(nn.Conv2d):  # type: ignore[misc]
    """`torch.nn.Conv2d`, with the same arguments and parameters."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, padding = padded(self, input)
        geometry = pair(self.stride), padding, pair(self.dilation), self.groups
        return bare_conv2d(x, weight, bias, geometry, None)


class ConvTranspose2d(nn.ConvTranspose2d):  # type: ignore[misc]
    """`torch.nn.ConvTranspose2d`, with the same arguments and parameters."""

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        return conv_transpose2d(
            input, self.weight, self.bias, *transposed_settings(self, input, output_size)
        )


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
    """PyTorch takes a sequence of one for both axes."""
    return setting[0] if len(setting) == 1 else setting
