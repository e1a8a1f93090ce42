"""What the machine-code pass wins: a call's kernels beside the same as ptxas compiled them."""

import time
from functools import partial

import torch

from bench.rows import Row
from bench.settings import Settings
from bench.workload import Workload
from convkern.jit.cache import cubins
from convkern.jit.compiler import compile_cubin
from convkern.jit.reschedule import rescheduled
from convkern.layers import Layer
from convkern.ops import dispatch
from convkern.runtime import driver, timer
from convkern.runtime.executable import Executable
from convkern.tuning.options import current_options


def measure(layer: Layer, settings: Settings) -> Row:
    """Both must give the same bits."""
    workload, device = Workload(layer, settings).fill(), driver.device(0)
    out = workload.call.run()
    call = workload.call._replace(keywords=workload.call.keywords | {"out": out}).prepared()
    runner = dispatch.runner_for(call, current_options())
    _, addresses = dispatch.identify(call, current_options())
    sources, architecture = [k.source for k in runner.plan.kernels], device.target.architecture
    rewritten = cubins(sources, architecture)
    compiled = [
        compile_cubin(source, architecture) if launch.work else cubin
        for launch, source, cubin in zip(runner.program.launches, sources, rewritten, strict=True)
    ]

    began = time.perf_counter()
    for cubin in (each for each in compiled if each not in rewritten):
        rescheduled(cubin.image, architecture)
    pass_seconds = time.perf_counter() - began

    workspace = torch.empty(runner.plan.workspace_bytes, dtype=torch.uint8, device="cuda")
    stream = torch.cuda.current_stream().cuda_stream
    versions = (
        Executable(runner.plan, device, call.value_names, each) for each in (rewritten, compiled)
    )
    values = [*addresses, *call.scalars]
    runs = [partial(each.launch, values, stream, workspace.data_ptr()) for each in versions]
    results = []
    for run in runs:
        out.fill_(torch.nan)
        run()
        results.append(out.clone())
    if not torch.equal(*results):
        raise ValueError("the rewritten loop gives other bits")
    ours, original = timer.measure(runs, device, stream, samples=5)
    rate = layer.flops / ours.seconds
    return Row(
        layer.name,
        algorithm=str(runner.algorithm),
        seconds=ours.seconds,
        peer_seconds=original.seconds,
        tflops=rate / 1e12,
        share_of_fma_peak=rate / device.target.fma_flops_per_second,
        others={"pass_seconds": pass_seconds},
    )
