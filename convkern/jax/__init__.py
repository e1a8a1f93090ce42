"""convkern behind JAX: its functions under `jit`, `grad`, `jvp` and `vmap`."""

try:
    import jax  # noqa: F401
except ImportError as error:
    raise ImportError("convkern.jax needs JAX: install convkern[jax]") from error

from convkern.jax.general import conv_general_dilated
from convkern.jax.layer import conv2d
from convkern.jax.normalisation import log_softmax, softmax
from convkern.jax.product import matmul

__all__ = ["conv2d", "conv_general_dilated", "log_softmax", "matmul", "softmax"]
