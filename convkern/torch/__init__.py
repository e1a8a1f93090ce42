"""convkern behind PyTorch: its own operators, converted modules, and functions with autograd."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError("convkern.torch needs PyTorch: install convkern[torch]") from error

from convkern.torch import flops  # noqa: F401
from convkern.torch.backend import disable, enable
from convkern.torch.compiler import entry
from convkern.torch.conversion import convert, revert
from convkern.torch.functions import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    matmul,
)
from convkern.torch.linalg import eigh, eigvalsh, qr
from convkern.torch.modules import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from convkern.torch.normalisation import log_softmax, softmax
from convkern.torch.preparation import prepare
from convkern.torch.profiling import profile

entry.register()

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "disable",
    "eigh",
    "eigvalsh",
    "enable",
    "log_softmax",
    "matmul",
    "prepare",
    "profile",
    "qr",
    "revert",
    "softmax",
]
