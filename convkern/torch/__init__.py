"""convkern behind PyTorch: functions with autograd, modules, and the conversion of a model."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError("convkern.torch needs PyTorch: install convkern[torch]") from error

from convkern.torch import flops  # noqa: F401
from convkern.torch.conversion import convert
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
from convkern.torch.profiling import profile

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
    "eigh",
    "eigvalsh",
    "log_softmax",
    "matmul",
    "profile",
    "qr",
    "softmax",
]
