"""convkern over Dask arrays, cut along the batch or across the image."""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError("convkern.dask needs Dask: install convkern[dask]") from error

from convkern.dask.convolution import conv1d, conv2d, conv3d
from convkern.dask.gradient import conv1d_grad_weight, conv2d_grad_weight, conv3d_grad_weight

__all__ = [
    "conv1d",
    "conv1d_grad_weight",
    "conv2d",
    "conv2d_grad_weight",
    "conv3d",
    "conv3d_grad_weight",
]
