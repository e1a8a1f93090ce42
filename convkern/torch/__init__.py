"""convkern behind PyTorch: functions with autograd, modules, and the conversion of a model."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError("convkern.torch needs PyTorch: install convkern[torch]") from error

from convkern.torch import flops  # noqa: F401
from convkern.torch.conversion import convert
from convkern.torch.functions import conv1d, conv2d, conv_transpose2d, matmul
from convkern.torch.linalg import eigh, eigvalsh, qr
from convkern.torch.modules import Conv2d, ConvTranspose2d
from convkern.torch.normalisation import log_softmax, softmax
from convkern.torch.profiling import profile

__all__ = [
    "Conv2d",
    "ConvTranspose2d",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "convert",
    "eigh",
    "eigvalsh",
    "log_softmax",
    "matmul",
    "profile",
    "qr",
    "softmax",
]
