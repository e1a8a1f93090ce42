"""What a GPU can do at best: by its clock, and as measured (see `templates/peaks/`)."""

from functools import cache, partial
from typing import NamedTuple

from convkern.arch.features import KIB, WARP
from convkern.arch.target import Pipe, Target
from convkern.ir.dtype import DType
from convkern.ir.plan import LaunchPlan
from convkern.ir.program import Launch, Work
from convkern.ir.tensor import VECTOR_BYTES
from convkern.jit.render import render
from convkern.kernels.gemm.tensor_op import SLICE_BYTES
from convkern.runtime import driver, timer
from convkern.runtime.executable import Executable

THREADS = 256
ROUNDS = 2048
COPIED_VECTORS = 4
COPIED_CACHES = 8
"""The length of the copy, as a multiple of the L2 cache."""

_ELEMENTS = {Pipe.FLOAT64: DType.FLOAT64, Pipe.DMMA: DType.FLOAT64, Pipe.HALF: DType.FLOAT16}
"""The operands of each pipe that does not take float32."""


class Peak(NamedTuple):
    per_second: float
    is_measured: bool

    @property
    def basis(self) -> str:
        return "as measured" if self.is_measured else "by the clock"


def pipes(target: Target) -> list[Pipe]:
    """The pipes that the kernels use on a GPU."""
    features = target.features
    tensor = [Pipe.TF32, Pipe.HALF] * bool(features.mma_lanes)
    return [Pipe.FLOAT32, Pipe.FLOAT64, *tensor] + [Pipe.DMMA] * bool(features.dmma_lanes)


def peak(device: driver.Device, pipe: Pipe | None) -> Peak:
    """A pipe's peak, or with None the memory's. It goes by the clock if the GPU is known."""
    rate = device.target.published_peak(pipe)
    return Peak(rate or measured(device, pipe), not rate)


@cache
def measured(device: driver.Device, pipe: Pipe | None) -> float:
    if pipe is None:
        launch = copying(COPIED_CACHES * device.attribute("L2_CACHE_SIZE"))
        moved = 2 * int(launch.blocks) * THREADS * COPIED_VECTORS * VECTOR_BYTES
        return moved / _seconds(launch, moved, device)
    launch = multiplying(pipe, device.target)
    assert launch.work
    out_bytes = 8 * int(launch.blocks) * THREADS
    return 2 * launch.work.multiply_adds / _seconds(launch, out_bytes, device)


def multiplying(pipe: Pipe, target: Target) -> Launch:
    element = _ELEMENTS.get(pipe, DType.FLOAT32)
    tensor = pipe is element.tensor_pipe
    hopper = pipe in (Pipe.TF32, Pipe.HALF) and bool(target.features.wgmma_lanes)
    sums, blocks = 128 if hopper else WARP, 4 * target.multiprocessors
    k = SLICE_BYTES // element.itemsize if tensor else 1
    return Launch(
        "peaks/multiply.cu",
        dict(element=element, tensor=tensor, hopper=hopper, rounds=ROUNDS, sums=sums, columns=256),
        {"out": "out"},
        blocks=blocks,
        threads=THREADS,
        shared_bytes=32 * KIB * hopper,
        scalars={"value": DType.FLOAT32},
        work=Work.of_blocks(pipe, blocks, THREADS * ROUNDS * sums * k, target),
    )


def copying(size: int) -> Launch:
    blocks = size // (THREADS * COPIED_VECTORS * VECTOR_BYTES)
    return Launch("peaks/copy.cu", {"vectors": COPIED_VECTORS}, {"out": "out"}, blocks, THREADS)


def _seconds(launch: Launch, size: int, device: driver.Device) -> float:
    executable = Executable(LaunchPlan((render(launch),)), device, ["out", "value"])
    with device.current():
        memory = driver.call("cuMemAlloc", size)
        try:
            run = partial(executable.launch, [int(memory), 0.0], 0)
            return timer.measure([run], device, 0, samples=5)[0].seconds
        finally:
            driver.call("cuMemFree", memory)
