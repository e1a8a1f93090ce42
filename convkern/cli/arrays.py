"""Arrays on the GPU for the commands, from whichever library is installed."""

from contextlib import suppress

from convkern.layers import ArrayMaker
from convkern.runtime import driver
from convkern.runtime.libraries import Array, Shape


def need_gpu(job: str) -> None:
    if not driver.gpu_count():
        raise OSError(f"{job} needs a GPU, with its driver and convkern[cuda12] or [cuda13]")


def array_maker(job: str, *, random: bool) -> ArrayMaker:
    """Random arrays are PyTorch's if possible, as it need not compile what fills them."""
    need_gpu(job)
    for library in (_pytorch, _cupy) if random else (_cupy, _pytorch):
        with suppress(ImportError):
            return library(random)
    raise ImportError(
        f"{job} needs PyTorch for CUDA, or CuPy: install convkern[cuda12] or [cuda13]"
    )


def _pytorch(random: bool) -> ArrayMaker:
    import torch

    if not torch.cuda.is_available():
        raise ImportError("this PyTorch has no CUDA")
    torch.manual_seed(0)
    make = torch.randn if random else torch.empty
    return lambda shape, dtype: make(shape, dtype=getattr(torch, dtype), device="cuda")


def _cupy(random: bool) -> ArrayMaker:
    import cupy

    generator = cupy.random.default_rng(0) if random else None

    def make(shape: Shape, dtype: str) -> Array:
        if dtype == "bfloat16":
            import ml_dtypes  # noqa: F401  It teaches NumPy the name.
        if generator is None:
            return cupy.empty(shape, dtype)
        return generator.standard_normal(shape, "float32").astype(dtype, copy=False)

    return make
