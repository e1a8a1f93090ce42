"""From a call to its result. A warm call is one look-up, one allocation and its launches."""

import threading
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from convkern.ir.problem import Problem
from convkern.ops import fusion, host_epilogue
from convkern.ops.call import NO_OPERANDS, Call, Description
from convkern.ops.runners import DeviceRunner, HostRunner, Runner
from convkern.runtime import driver
from convkern.runtime.libraries import Array, DeviceLibrary, identifier_of
from convkern.tuning import heuristic, winners
from convkern.tuning.options import Options, check_precision

if TYPE_CHECKING:  # The search is imported by its first use.
    from convkern.tuning.gpu import Gpu

MOST_RUNNERS = 2048
_SEQUENCES = frozenset((tuple, list))

_runners: dict[Hashable, Runner] = {}
retirements = 0
"""How often tuning has dropped runners."""
_lock = threading.Lock()


def run(call: Call, options: Options) -> Array:
    if call.epilogue is not None or call.operands is not NO_OPERANDS:  # `is_fused` costs a call.
        if host_epilogue.applies(call):
            return host_epilogue.run(call, partial(run, options=options))
        call = fusion.traced(call)
    try:
        key, addresses = identify(call, options)
        runner = _runners[key]
    except Exception:  # The call is new, or is wrong, or has foreign arrays.
        runner = None
    if runner is None:
        return _run_cold(call, options)
    if runner.is_given_out:
        return execute(runner, call, addresses, options)
    return runner.run(call, addresses)


def identify(call: Call, options: Options) -> tuple[Hashable, list[int]]:
    """All that the runner of an adopted call depends on, and the addresses of its arrays."""
    settings = call.settings
    kinds = tuple(map(type, settings))  # Or 1.0 and True would pass for 1.
    key = [
        call.operation,
        settings if _SEQUENCES.isdisjoint(kinds) else repr(settings),
        kinds,
        call.precision,
        call.algorithm,
        options,
    ]
    addresses = []
    for array in call.arrays:
        if array is None:
            addresses.append(0)
            key.append(None)
        else:
            address, signature = identifier_of(type(array))(array)
            addresses.append(address)
            key.append(signature)
    return tuple(key), addresses


def execute(runner: Runner, call: Call, addresses: list[int], options: Options) -> Array:
    try:
        if runner.is_given_out and runner.has_a_clash(addresses):
            return _run_through_temporaries(call, options)
        return runner.run(call, addresses)
    finally:
        for loan in call.loans:
            loan.end()


def _run_through_temporaries(call: Call, options: Options) -> Array:
    temporaries = call.temporaries()
    # An algorithm that fits `out` need not fit a temporary, whose strides may differ.
    run(replace(call.with_arrays(call.inputs, temporaries), algorithm=None, loans=()), options)
    for out, temporary in zip(call.arrays[len(call.inputs) :], temporaries, strict=True):
        out[...] = temporary
    return call.out


def runner_for(call: Call, options: Options) -> Runner:
    """The runner of an adopted call, made now if it is new."""
    description = call.describe()
    key, _ = identify(call, options)
    try:
        return _runners[key]
    except TypeError:
        return _prepare(call, description, options)  # It will say which setting is wrong.
    except KeyError:
        pass
    if options.tune and not _tune(call, description.problem, effective(call, options)):
        return runner_for(call, options._replace(tune=False))
    before = retirements
    runner = _prepare(call, description, options)
    with _lock:
        if before == retirements:  # Or another thread may have tuned this problem since.
            _runners[key] = runner
        if len(_runners) > MOST_RUNNERS:
            del _runners[next(iter(_runners))]
    return runner


def retire_runners(problem: Problem) -> None:
    """Makes the next call of a problem that has been tuned choose again, whatever its options."""
    global retirements
    with _lock:
        retirements += 1
        for key in [key for key, runner in _runners.items() if runner.problem == problem]:
            del _runners[key]


def gpu_of(call: Call) -> "Gpu | None":
    """Where to search for an adopted call, or None if it runs on the host."""
    if (ordinal := call.device()) is None:
        return None
    from convkern.tuning.gpu import Gpu

    library, _ = call.given()[call.operation.arrays[0]]
    return Gpu(ordinal, cast(DeviceLibrary, library))


def effective(call: Call, options: Options) -> Options:
    """The options with the precision that holds for the call."""
    if call.operation.precision is None:
        return options._replace(precision=None)
    check_precision(call.precision)
    precision = call.precision or options.precision or call.operation.precision
    return options._replace(precision=precision)


def _run_cold(call: Call, options: Options) -> Array:
    adopted = call.adopted()
    runner = runner_for(adopted, options)
    result = execute(runner, adopted, identify(adopted, options)[1], options)
    return result if call.out is None else call.out


def _tune(call: Call, problem: Problem, options: Options) -> bool:
    """Finds a winner for a call that lacks one. False if that must wait for a capture to end."""
    gpu = gpu_of(call) if call.algorithm is None and not problem.is_empty else None
    if gpu is None or winners.recall(problem, gpu.target, options):
        return True
    if gpu.is_capturing():
        return False
    from convkern.tuning.tuner import tune_in_passing

    tune_in_passing(problem, gpu, options)
    retire_runners(problem)
    return True


def _prepare(call: Call, description: Description, options: Options) -> Runner:
    options = effective(call, options)
    if (ordinal := call.device()) is None:
        if call.algorithm is not None:
            raise ValueError(f"algorithm must be None for NumPy arrays, got {call.algorithm!r}")
        return HostRunner(call, description)
    device, algorithm = driver.device(ordinal), call.algorithm
    task = description.problem, device.target, options
    if algorithm is None:
        algorithm, program = winners.recall(*task) or heuristic.choose(*task)
    else:
        program = heuristic.insist(algorithm, *task)
    return DeviceRunner(call, description, device, algorithm, program)
