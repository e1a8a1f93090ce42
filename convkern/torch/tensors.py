"""PyTorch's tensors as the library takes them."""

from collections.abc import Mapping, Sequence

import torch

from convkern.ir.dtype import COMPLEX_DTYPES, DTYPES, DType
from convkern.ir.tensor import Tensor
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.ops.conv import layouts
from convkern.runtime.libraries import Array
from convkern.tuning.options import Options

TYPES = {getattr(torch, label): dtype for label, dtype in DTYPES.items()}
PRODUCT_TYPES = TYPES | {getattr(torch, label): dtype for label, dtype in COMPLEX_DTYPES.items()}
"""Those of the operators that convolve or multiply. A `Layer` and an epilogue take only `TYPES`."""
TORCH_TYPES = {dtype: torchs for torchs, dtype in TYPES.items()}
DEVICES = ("cuda", "cpu", "meta")


def check(types: Mapping[torch.dtype, DType] = TYPES, /, **tensors: torch.Tensor | None) -> None:
    """All must be of one type and on one device, both of which the library supports."""
    (first_name, first), *_ = tensors.items()
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        assert first is not None
        if tensor.dtype not in types:
            labels = ", ".join(each.label for each in types.values())
            raise TypeError(f"{name} has dtype {tensor.dtype}; the dtypes are {labels}")
        if tensor.device.type not in DEVICES:
            raise TypeError(f"{name} is on {tensor.device}; the devices are cuda and cpu")
        if tensor.layout != torch.strided:
            raise TypeError(f"{name} is {tensor.layout}: pass a plain strided tensor")
        if (tensor.dtype, tensor.device) != (first.dtype, first.device):
            raise TypeError(
                f"{name} is {tensor.dtype} on {tensor.device}, but {first_name} is "
                f"{first.dtype} on {first.device}, and nothing is cast or moved"
            )


def autocast_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The type that autocast gives it, if that is on."""
    device = "cuda" if tensor.is_cuda else "cpu"
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    is_cast = is_eligible and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_cast else tensor.dtype


def run(call: Call, options: Options) -> Array:
    """Runs a call of the library whose arrays are plain tensors."""
    call.arrays = (*map(array_of, call.arrays),)
    return dispatch.run(call, options)


def array_of(tensor: torch.Tensor | None) -> Array:
    """A view of the same memory: a NumPy array if that is the host's."""
    if tensor is None:
        return None
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_cuda:
        return tensor
    if tensor.dtype == torch.bfloat16:
        import ml_dtypes

        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def described(name: str, tensor: torch.Tensor) -> Tensor:
    return Tensor(name, PRODUCT_TYPES[tensor.dtype], tuple(tensor.shape), tensor.stride())


def dense(name: str, dtype: DType, shape: Sequence[int], channels_last: bool) -> Tensor:
    """The description of what `empty` makes."""
    return Tensor.dense(name, dtype, shape, last_order(shape) if channels_last else None)


def is_channels_last(tensor: torch.Tensor) -> bool:
    """Where the elements lie in both orders, the strides of the axes of length 1 tell."""
    _, channels, *pixels = tensor.shape
    if tensor.is_contiguous():
        if tensor.stride(1) != 1 or tensor.stride(-1) != channels:
            return False
        return any(size > 1 for size in (channels, *pixels))
    if tensor.stride(1) == 1 and tensor.stride(-1) == channels and channels > 1 and pixels[-1] > 1:
        return True  # The usual case. `vmap` cannot be asked for a memory format.
    return layouts.is_channels_last(described("x", tensor), default=False)


def gives_channels_last(x: torch.Tensor, w: torch.Tensor) -> bool:
    """Whether their convolution does, as in PyTorch."""
    return is_channels_last(x) or is_channels_last(w)


def empty(like: torch.Tensor, shape: Sequence[int], channels_last: bool) -> torch.Tensor:
    if not channels_last:
        return torch.empty(shape, dtype=like.dtype, device=like.device)
    return torch.empty_permuted(shape, last_order(shape), dtype=like.dtype, device=like.device)


def last_order(shape: Sequence[int]) -> tuple[int, ...]:
    """The axes of a channels-last tensor, outermost first."""
    return 0, *range(2, len(shape)), 1
