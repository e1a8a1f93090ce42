"""A problem as cuDNN or cuBLAS computes it, through PyTorch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from convkern.ir.dtype import DType
from convkern.ir.problem import Problem
from convkern.runtime.libraries import Array

CLEARINGS: list[Callable[[], AbstractContextManager[None]]] = []
"""What takes our own kernels from behind PyTorch's operators while the peer runs."""


def math_of(problem: Problem, precision: str | None) -> str:
    if problem.dtype.real is not DType.FLOAT32 or precision is None:
        return problem.dtype.label
    return "TF32" if precision == "tf32" else f"{problem.dtype.label} with TF32 off"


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
    """Runs PyTorch on our stream with cuDNN's search on, and puts its settings back after."""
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
        for clearing in CLEARINGS:
            stack.enter_context(clearing())
        for owner, name, value in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def prepare(
    problem: Problem, arrays: Mapping[str, Array], scalars: Sequence[float]
) -> Callable[[], Array]:
    """What computes the problem from the call's own arrays, as its output has its axes."""
    import torch

    for tensor in problem.operands:
        if min(tensor.strides) < 0:
            raise ValueError(f"PyTorch cannot read {tensor.name}, which has a negative stride")
    views = [
        torch.from_dlpack(arrays[t.name]).as_strided(t.shape, t.strides) for t in problem.operands
    ]
    return problem.peer(views, scalars)
