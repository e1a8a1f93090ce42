"""Many layers, one after another. One that fails says so in its result."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from convkern.arch.target import Target
from convkern.layers import ArrayMaker, LayerCall, placeholder
from convkern.ops.call import Call
from convkern.ops.dispatch import effective
from convkern.profiler.measure import measure
from convkern.profiler.output.records import Result, one_line, printable
from convkern.profiler.report import Report
from convkern.runtime import driver, executable
from convkern.tuning import heuristic, winners
from convkern.tuning.options import Options, current_options
from convkern.tuning.progress import progress_bar

MakeCall = Callable[..., LayerCall]
"""What makes a layer's call from an `ArrayMaker`, and any `dtype` to use in place of its own."""
Job = tuple[str, str, MakeCall]
"""A layer's name, its direction, and its call."""

COMPILED_TOGETHER = 16


def profile_all(jobs: Sequence[Job], make_array: ArrayMaker, *, with_peer: bool) -> list[Result]:
    results = []
    with progress_bar("Profiling") as show:
        for done, (name, direction, make_call) in enumerate(jobs):
            if done % COMPILED_TOGETHER == 0:
                show("compiling", done, len(jobs))
                _compile(jobs[done : done + COMPILED_TOGETHER])
            show(printable(name), done, len(jobs))
            report = outcome(partial(_prepared, make_call, make_array), with_peer)
            results.append(Result(name, direction, report))
    return results


def outcome(make_call: Callable[[], Call], with_peer: bool = True) -> Report | str:
    try:
        return measure(make_call(), with_peer=with_peer)
    except Exception as error:
        message = one_line(error)
        if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
            return f"it does not fit in memory: {message.partition('. GPU')[0]}"
        return message


def _prepared(make_call: MakeCall, make_array: ArrayMaker) -> Call:
    return make_call(make_array).prepared()


def _compile(jobs: Sequence[Job]) -> None:
    """Compiles in parallel, between timings. A layer that fails will again in its own turn."""
    target, options = driver.device(0).target, current_options()
    with ThreadPoolExecutor() as pool:
        for _, _, make_call in jobs:
            pool.submit(_compile_one, make_call, target, options)
            pool.submit(_compile_one, partial(make_call, dtype="float64"), target, Options())


def _compile_one(make_call: MakeCall, target: Target, options: Options) -> None:
    call = _prepared(make_call, placeholder)
    task = call.describe().problem, target, effective(call, options)
    _, program = winners.recall(*task) or heuristic.choose(*task)
    executable.compile_ahead([program], target.architecture)
