"""A problem as cuDNN or cuBLAS computes it, through PyTorch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from convkern.ir.dtype import DType
from convkern.ir.problem import Problem
from convkern.runtime.libraries import Array

CLEARINGS: list[Callable[[], AbstractContextManager[None]]] = []
"""What takes our own kernels from behind PyTorch's operators while the peer runs."""

_Setting = tuple[Any, str, object]
"""One of PyTorch's switches: its owner, its name and a value."""


def forgoes_tf32(problem: Problem, precision: str | None) -> bool:
    """Whether the peer could use TF32, and must not if it is to be as precise as the call."""
    return problem.dtype.real is DType.FLOAT32 and precision not in (None, "tf32")


def math_of(problem: Problem, precision: str | None) -> str:
    if problem.dtype.real is DType.FLOAT32 and precision == "tf32":
        return "TF32"
    return problem.dtype.label + " with TF32 off" * forgoes_tf32(problem, precision)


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
    torch = pytorch()
    cuda, cudnn = torch.cuda, torch.backends.cudnn
    settings: list[_Setting] = [
        (cudnn, "enabled", True),
        (cudnn, "benchmark", True),
        (cudnn, "deterministic", False),
        *_tf32_settings(precision == "tf32"),
    ]
    ours = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
    with ExitStack() as stack, torch.autocast("cuda", enabled=False), cuda.stream(ours):
        for clearing in CLEARINGS:
            stack.enter_context(clearing())
        stack.enter_context(_applied(settings))
        yield


def with_tf32(peer: Callable[[], Array]) -> Callable[[], Array]:
    """The peer with TF32 on for the length of each call, so that it can take turns with others."""
    return _applied(_tf32_settings(True))(peer)


def _tf32_settings(on: bool) -> list[_Setting]:
    backends = pytorch().backends
    cudnn, products = backends.cudnn, backends.cuda.matmul
    if hasattr(products, "fp32_precision"):  # PyTorch refuses a mix of this and the older way.
        mode = "tf32" if on else "ieee"
        return [(owner, "fp32_precision", mode) for owner in (products, cudnn.conv)]
    return [(owner, "allow_tf32", on) for owner in (products, cudnn)]


@contextmanager
def _applied(settings: Sequence[_Setting]) -> Iterator[None]:
    with ExitStack() as stack:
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
