"""A problem as cuDNN or cuBLAS computes it, through PyTorch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from convkern.problems import AnyProblem
from convkern.problems.companion import Companion
from convkern.problems.convolution import Convolution, Convolutional
from convkern.problems.dtypes import DType
from convkern.problems.gradients import BiasGradient, InputGradient
from convkern.problems.product import Product
from convkern.profiler.companions import YARDSTICKS
from convkern.runtime.libraries import Array


def name_of(problem: AnyProblem) -> str:
    if isinstance(problem, BiasGradient | Companion):
        return "PyTorch"
    return "cuBLAS" if isinstance(problem, Product) else "cuDNN"


def math_of(problem: AnyProblem, precision: str | None) -> str:
    if problem.dtype is not DType.FLOAT32 or precision is None:
        return problem.dtype.label
    return "TF32" if precision == "tf32" else "float32 with TF32 off"


def pytorch() -> Any:
    advice = "install convkern[peers], which brings it with PyTorch for CUDA"
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"missing: {advice}") from error
    if not torch.cuda.is_available():
        raise ImportError(f"missing from PyTorch {torch.__version__}: {advice}")
    return torch


@contextmanager
def at_its_best(precision: str | None, device: int, stream: int) -> Iterator[None]:
    """With cuDNN's search on, and on our stream. PyTorch's settings are put back afterwards."""
    torch, tf32 = pytorch(), precision == "tf32"
    cuda, cudnn, products = torch.cuda, torch.backends.cudnn, torch.backends.cuda.matmul
    settings: list[tuple[Any, str, object]] = [
        (cudnn, "enabled", True),
        (cudnn, "benchmark", True),
        (cudnn, "deterministic", False),
    ]
    if hasattr(products, "fp32_precision"):  # PyTorch refuses a mix of this and the older way.
        mode = "tf32" if tf32 else "ieee"
        settings += [(owner, "fp32_precision", mode) for owner in (products, cudnn.conv)]
    else:
        settings += [(owner, "allow_tf32", tf32) for owner in (products, cudnn)]
    ours = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
    with ExitStack() as stack, torch.autocast("cuda", enabled=False), cuda.stream(ours):
        for owner, name, value in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def prepare(
    problem: AnyProblem, arrays: Mapping[str, Array], scalars: Sequence[float]
) -> Callable[[], Array]:
    """What computes the problem from the call's own arrays, as `problem.out` has its axes."""
    import torch

    views = {}
    for tensor in (*problem.inputs, *problem.epilogue.tensors):
        if min(tensor.strides) < 0:
            raise ValueError(f"PyTorch cannot read {tensor.name}, which has a negative stride")
        shared = torch.from_dlpack(arrays[tensor.name])
        views[tensor] = shared.as_strided(tensor.shape, tensor.strides)
    inputs = [views[tensor] for tensor in problem.inputs]
    terms = [views[tensor] for tensor in problem.epilogue.tensors]
    if isinstance(problem, Companion):
        return YARDSTICKS[type(problem)].peer(problem, *inputs)
    if isinstance(problem, BiasGradient):
        return partial(inputs[0].sum, (0, 2, 3))
    if isinstance(problem, Product):
        if not (terms or scalars):
            return partial(torch.matmul, *map(_without_repeats, inputs))
        alpha, beta = scalars or (1, 1)
        addend = terms[0] if terms else inputs[0].new_empty(1)
        return partial(torch.addmm, addend, *inputs, alpha=alpha, beta=beta)
    convolve, activation = _convolution(problem, *inputs), problem.epilogue.activation

    def with_epilogue() -> Array:
        result = convolve()
        for term in terms:
            result += term
        return getattr(torch.nn.functional, activation)(result) if activation else result

    return with_epilogue


def _without_repeats(matrices: Array) -> Array:
    """PyTorch turns a batch against one matrix into one product, but only if it can see that."""
    while matrices.ndim > 2 and matrices.stride(0) == 0:
        matrices = matrices[0]
    return matrices


def _convolution(problem: Convolutional, first: Array, second: Array) -> Callable[[], Array]:
    import torch

    edges = _uneven_edges(problem)
    geometry = problem.stride, (0, 0) if edges else problem.padding, problem.dilation

    def padded(images: Array, sign: int = 1) -> Array:
        return torch.nn.functional.pad(images, [sign * n for n in edges]) if edges else images

    def stand_in(shape: Sequence[int]) -> Array:
        """PyTorch reads only the shape and memory order of the array whose gradient is wanted."""
        last = problem.out.strides[1] == 1 and problem.out.strides[3] != 1
        order = torch.channels_last if last else torch.contiguous_format
        return torch.empty(shape, dtype=first.dtype, device=first.device, memory_format=order)

    def backward(dy: Array, x: Array, w: Array, wanted: int) -> Array:
        settings = None, *geometry, False, (0, 0), problem.groups, [i == wanted for i in range(3)]
        return torch.ops.aten.convolution_backward(dy, x, w, *settings)[wanted]

    if isinstance(problem, Convolution):
        return lambda: torch.conv2d(padded(first), second, None, *geometry, problem.groups)
    if isinstance(problem, InputGradient):
        x = padded(stand_in(problem.x.shape))
        return lambda: padded(backward(first, x, second, 0), -1)
    w = stand_in(problem.w.shape)
    return lambda: backward(second, padded(first), w, 1)


def _uneven_edges(problem: Convolutional) -> list[int]:
    """Left, right, top and bottom; or nothing where cuDNN, which pads sides alike, can."""
    edges, even = list[int](), True
    for axis in (1, 0):
        size, taps, outputs = (t.shape[2 + axis] for t in (problem.x, problem.w, problem.y))
        stride, before = problem.stride[axis], problem.padding[axis]
        after = (outputs - 1) * stride + (taps - 1) * problem.dilation[axis] + 1 - size - before
        edges += before, after
        even &= 0 <= before - after < stride
    return [] if even else edges
