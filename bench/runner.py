"""From an experiment to its rows, on the first GPU."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from bench import overhead, planning, speed
from bench.experiments import MID_SIZED, Experiment, Selection
from bench.precompile import Planner, forget_sizes, precompile, process_pool
from bench.rows import Row
from bench.settings import Settings
from bench.standalone import Standalone
from bench.workload import set_up_peer
from convkern.jit.compiler import compiler_version
from convkern.layers import Layer
from convkern.runtime import driver

Step = tuple[str, Callable[[], Row]]
"""A row's name, and what measures it."""


def environment() -> dict[str, object]:
    target = driver.device(0).target
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "device": target.name,
        "fma_peak_tflops": target.fma_flops_per_second / 1e12,
        "driver": driver.version(),
        "compiler": compiler_version(),
        "torch": str(torch.__version__),
        "cudnn": torch.backends.cudnn.version(),
    }


def compile_ahead(selection: Selection) -> int:
    """Compiles what the rows will run, and counts the kernels."""
    planners: list[Planner] = [
        partial(experiment.programs, name)
        for experiment, chosen in selection
        if isinstance(experiment, Standalone) and experiment.programs
        for name in chosen
    ]
    planners += (partial(planning.programs, *call) for call in _timed_calls(selection))
    with process_pool() as pool:
        return precompile(planners, driver.device(0).target, pool)


def run(
    experiment: Experiment | Standalone, chosen: Sequence[str], selection: Selection
) -> Iterator[Row]:
    """The rows, as they are measured. One that fails says so, and the others still run."""
    for name, measure in _steps(experiment, chosen, selection):
        forget_sizes()
        try:
            row = measure()
        except Exception as error:
            row = Row(name, failure=f"{type(error).__name__}: {error}")
        yield row


def _timed_calls(selection: Selection) -> set[tuple[Layer, Settings]]:
    return {
        (layer, experiment.settings)
        for experiment, chosen in selection
        if isinstance(experiment, Experiment) and not experiment.times_the_host
        for layer in experiment.layers
        if layer.name in chosen
    }


def _steps(
    experiment: Experiment | Standalone, chosen: Sequence[str], selection: Selection
) -> Iterator[Step]:
    if isinstance(experiment, Standalone):
        return ((name, partial(experiment.rows[name], name)) for name in chosen)
    layers = [layer for layer in experiment.layers if layer.name in chosen]
    settings = experiment.settings
    set_up_peer(settings.peer_tf32)
    if experiment.times_the_host:
        return _host_steps(layers, settings)
    return _device_steps(layers, settings, _timed_calls(selection))


def _device_steps(
    layers: Sequence[Layer], settings: Settings, wanted: set[tuple[Layer, Settings]]
) -> Iterator[Step]:
    for layer in layers:
        peers = [on for on in (False, True) if (layer, replace(settings, peer_tf32=on)) in wanted]
        yield layer.name, partial(speed.measure, layer, settings, peers)


def _host_steps(layers: Sequence[Layer], settings: Settings) -> Iterator[Step]:
    if settings.tuned:
        for layer in layers:
            with TemporaryDirectory() as cache:
                name = f"{layer.name}/tuned"
                yield name, partial(overhead.first_call, name, layer, settings, Path(cache), True)
        return
    for layer in layers:
        for library in overhead.CALLERS:
            name = f"{layer.name}/{library}"
            yield name, partial(overhead.warm_call, name, layer, settings, library)
    if MID_SIZED in layers:
        with TemporaryDirectory() as cache:
            for state in ("empty cache", "disk cache"):
                name = f"{MID_SIZED.name}/{state}"
                call = partial(overhead.first_call, name, MID_SIZED, settings, Path(cache))
                yield name, partial(call, state == "empty cache")
