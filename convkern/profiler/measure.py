"""The measurements that make a call's report."""

from convkern.ops import dispatch, fusion
from convkern.ops.call import Call
from convkern.profiler.losses import losses, main_work, works
from convkern.profiler.peaks import peak
from convkern.profiler.report import Report
from convkern.profiler.trial import Trial
from convkern.runtime import driver
from convkern.tuning.options import current_options


def measure(given: Call, *, with_peer: bool = True) -> Report:
    call = fusion.traced(given).adopted()
    problem = call.describe().problem
    if (gpu := dispatch.gpu_of(call)) is None or (ordinal := call.device()) is None:
        first = call.operation.arrays[0]
        raise TypeError(
            f"profile times GPU kernels, but {first} is a NumPy array: pass CUDA arrays"
        )
    if not problem.flops:
        raise ValueError("profile has nothing to time, as an array of the call is empty")
    if gpu.is_capturing():
        raise RuntimeError("profile cannot time kernels while a CUDA graph is being captured")
    with driver.device(ordinal).current():
        return _report(Trial(given, current_options(), ordinal), with_peer)


def _report(trial: Trial, with_peer: bool) -> Report:
    problem, program, fell_back = trial.problem, trial.runner.program, trial.falls_back()
    timing, peer = trial.timings(with_peer)
    seconds = trial.kernel_seconds() if len(program.launches) > 1 else [timing.seconds]
    kernels = dict.fromkeys((launch.name for launch in program.launches), 0.0)
    for launch, time in zip(program.launches, seconds, strict=True):
        kernels[launch.name] += time
    work = main_work(done := works(program))
    pipe = work.pipe if work else problem.dtype.fma_pipe
    assert trial.runner.algorithm
    return Report(
        algorithm=trial.runner.algorithm,
        seconds=timing.seconds,
        spread=timing.spread,
        flops=problem.flops,
        bytes=problem.moved_bytes,
        pipe=pipe,
        products=work.products if work else 1,
        peak=peak(trial.device, pipe),
        bandwidth=peak(trial.device, None),
        losses=losses(done, problem.flops, seconds, timing.seconds),
        kernels=kernels,
        fell_back=fell_back,
        error=trial.error(),
        peer=peer,
    )
