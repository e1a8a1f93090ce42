"""The timed search: compile side by side, check, then time."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from convkern.ir.problem import Problem
from convkern.jit.compiler import CompileError
from convkern.kernels.cost import as_the_caller_sees
from convkern.runtime.driver import DriverError
from convkern.tuning.check import Judge
from convkern.tuning.gpu import Gpu, Launcher
from convkern.tuning.progress import Report
from convkern.tuning.scratch import Scratch
from convkern.tuning.shortlist import Candidate


class Round(NamedTuple):
    """One timing of the candidates that are left."""

    places: int | None
    """How many of the best take part, or None for all."""
    samples: tuple[int, int]
    """The fewest and the most samples. Slow candidates get what fits in `ROUND_SECONDS`."""
    sample_seconds: float


ROUND_SECONDS = 0.4
QUICK = (Round(None, (1, 3), 5e-4), Round(5, (3, 9), 2e-3))
THOROUGH = (Round(None, (5, 9), 2e-3),)


class Timed(NamedTuple):
    candidate: Candidate
    launcher: Launcher
    seconds: float
    """Its time on the device, or its estimate until the first round."""

    def as_the_caller_sees(self) -> float:
        return as_the_caller_sees(self.seconds, len(self.candidate.program.launches))


def search(
    problem: Problem,
    precision: str | None,
    candidates: Sequence[Candidate],
    rounds: Sequence[Round],
    gpu: Gpu,
    report: Report,
) -> list[Timed]:
    """The candidates of the last round, best first. Each that fails is left out with a warning."""
    with gpu.in_use():
        workspace_bytes = max(candidate.program.workspace_bytes for candidate in candidates)
        scratch = Scratch(problem, gpu, Judge(problem, gpu.target, precision), workspace_bytes)
        remaining = _checked(_compiled(candidates, scratch, gpu, report), scratch, report)
        if not remaining:
            raise RuntimeError(f"all {len(candidates)} algorithms failed; the warnings say how")
        for done, round_ in enumerate(rounds):
            report("Timing", done, len(rounds))
            remaining = _timed(remaining[: round_.places], round_, scratch, gpu)
        return remaining


def _compiled(
    candidates: Sequence[Candidate], scratch: Scratch, gpu: Gpu, report: Report
) -> list[Timed]:
    loaded = []
    pool = ThreadPoolExecutor(thread_name_prefix="convkern-search")
    try:
        prepared = pool.submit(scratch.prepare)
        loads = [pool.submit(gpu.load, each.program, scratch.names) for each in candidates]
        for done, (candidate, load) in enumerate(zip(candidates, loads, strict=True)):
            report("Compiling", done, len(candidates))
            try:
                loaded.append(Timed(candidate, load.result(), candidate.estimate))
            except (CompileError, DriverError) as error:
                _warn(candidate, f"did not compile or load: {error}")
        prepared.result()
    finally:
        pool.shutdown(cancel_futures=True)
    return loaded


def _checked(remaining: Sequence[Timed], scratch: Scratch, report: Report) -> list[Timed]:
    scratch.fill()
    passed = []
    for done, each in enumerate(remaining):
        report("Checking", done, len(remaining))
        try:
            fault = scratch.fault(each.launcher, each.candidate.program.workspace_bytes)
        except DriverError as error:  # A kernel has crashed, and the context with it.
            raise DriverError(f"{error} in the check of {each.candidate.algorithm}") from None
        if fault:
            _warn(each.candidate, f"failed its check: {fault}")
        else:
            passed.append(each)
    return passed


def _timed(remaining: Sequence[Timed], round_: Round, scratch: Scratch, gpu: Gpu) -> list[Timed]:
    fewest, most = round_.samples
    affordable = int(ROUND_SECONDS / sum(each.seconds for each in remaining))
    calls = [partial(scratch.run, each.launcher) for each in remaining]
    times = gpu.time(calls, min(max(affordable, fewest), most), round_.sample_seconds)
    timed = (each._replace(seconds=seconds) for each, seconds in zip(remaining, times, strict=True))
    return sorted(timed, key=Timed.as_the_caller_sees)


def _warn(candidate: Candidate, reason: str) -> None:
    message = f"convkern leaves out {candidate.algorithm}, which {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
