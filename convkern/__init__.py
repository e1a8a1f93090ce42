"""Hand-tuned convolution and matrix kernels for CuPy arrays.

The names below are the public interface. So are `signal`, `ndimage`, `cudnn`, `torch`, `jax` and
`dask`.
"""

from convkern.ir.algorithm import Algorithm
from convkern.jit.cache import cache_info
from convkern.ops.conv.functions import (
    conv1d,
    conv1d_grad_bias,
    conv1d_grad_input,
    conv1d_grad_weight,
    conv2d,
    conv2d_grad_bias,
    conv2d_grad_input,
    conv2d_grad_weight,
    conv3d,
    conv3d_grad_bias,
    conv3d_grad_input,
    conv3d_grad_weight,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from convkern.ops.find import find
from convkern.ops.linalg.functions import eigh, eigvalsh, qr
from convkern.ops.matmul.functions import matmul, sgemm
from convkern.ops.plan import Plan, plan
from convkern.ops.softmax.functions import log_softmax, log_softmax_grad, softmax, softmax_grad
from convkern.profiler import profile
from convkern.streaming import map_chunks
from convkern.tuning.options import options, set_options

__version__ = "0.2.0"

__all__ = [
    "Algorithm",
    "Plan",
    "cache_info",
    "conv1d",
    "conv1d_grad_bias",
    "conv1d_grad_input",
    "conv1d_grad_weight",
    "conv2d",
    "conv2d_grad_bias",
    "conv2d_grad_input",
    "conv2d_grad_weight",
    "conv3d",
    "conv3d_grad_bias",
    "conv3d_grad_input",
    "conv3d_grad_weight",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "eigh",
    "eigvalsh",
    "find",
    "log_softmax",
    "log_softmax_grad",
    "map_chunks",
    "matmul",
    "options",
    "plan",
    "profile",
    "qr",
    "set_options",
    "sgemm",
    "softmax",
    "softmax_grad",
]
