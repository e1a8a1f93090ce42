"""What rewriting `simt_gemm`'s machine code could win, from timings of edited copies of it."""

from collections.abc import Callable
from functools import partial

import torch

from bench.experiments import EDITS
from bench.patches import without_conflicts, without_waits
from bench.rows import Row
from bench.settings import Settings
from bench.workload import Workload
from convkern.jit.cache import cubins
from convkern.jit.compiler import Cubin
from convkern.layers import Layer
from convkern.ops import dispatch
from convkern.runtime import driver, timer
from convkern.runtime.executable import Executable
from convkern.tuning.options import current_options

_EDITS: dict[str, Callable[[Cubin], Cubin]] = dict(
    zip(
        EDITS,
        (without_conflicts, without_waits, lambda cubin: without_waits(without_conflicts(cubin))),
        strict=True,
    )
)


def measure(name: str, layer: Layer, settings: Settings, edit: str) -> Row:
    """The peer is the kernel as it was compiled. The edited one's results are wrong by design."""
    workload, device = Workload(layer, settings).fill(), driver.device(0)
    call = workload.call._replace(
        keywords=workload.call.keywords | {"out": workload.call.run()}
    ).prepared()
    runner = dispatch.runner_for(call, current_options())
    program, (_, addresses) = runner.program, dispatch.identify(call, current_options())
    compiled = cubins([each.source for each in runner.plan.kernels], device.target.architecture)
    pairs = zip(program.launches, compiled, strict=True)
    edited = [_EDITS[edit](cubin) if launch.work else cubin for launch, cubin in pairs]

    workspace = torch.empty(program.workspace_bytes, dtype=torch.uint8, device="cuda")
    stream = torch.cuda.current_stream().cuda_stream
    versions = (
        Executable(runner.plan, device, call.operation.arrays, each) for each in (edited, compiled)
    )
    runs = [partial(each.launch, addresses, stream, workspace.data_ptr()) for each in versions]
    ours, original = timer.measure(runs, device, stream, samples=5)
    rate = layer.flops / ours.seconds
    return Row(
        name,
        algorithm=str(runner.algorithm),
        seconds=ours.seconds,
        peer_seconds=original.seconds,
        tflops=rate / 1e12,
        share_of_fma_peak=rate / device.target.fma_flops_per_second,
    )
