"""From an experiment to its rows, on the first GPU."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from bench import machine_code, overhead, speed
from bench.experiments import MID_SIZED, Experiment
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


def run(experiment: Experiment | Standalone, chosen: Sequence[str]) -> Iterator[Row]:
    """The rows, as they are measured. One that fails says so, and the others still run."""
    for name, measure in _steps(experiment, chosen):
        try:
            row = measure()
        except Exception as error:
            row = Row(name, failure=f"{type(error).__name__}: {error}")
        yield row


def _steps(experiment: Experiment | Standalone, chosen: Sequence[str]) -> Iterator[Step]:
    if isinstance(experiment, Standalone):
        return ((name, partial(experiment.rows[name], name)) for name in chosen)
    layers = [layer for layer in experiment.layers if layer.name in chosen]
    set_up_peer(settings := experiment.settings)
    if experiment.times_the_host:
        return _host_steps(layers, settings)
    speed.compile_ahead(layers, settings)
    if experiment.edits:
        return _edited_steps(experiment.edits, layers, settings)
    return _device_steps(layers, settings)


def _device_steps(layers: Sequence[Layer], settings: Settings) -> Iterator[Step]:
    for layer in layers:
        yield layer.name, partial(speed.measure, layer, settings)


def _edited_steps(
    edits: Sequence[str], layers: Sequence[Layer], settings: Settings
) -> Iterator[Step]:
    for layer, edit in product(layers, edits):
        name = f"{layer.name}/{edit}"
        yield name, partial(machine_code.measure, name, layer, settings, edit)


def _host_steps(layers: Sequence[Layer], settings: Settings) -> Iterator[Step]:
    if settings.tuned:
        for layer in layers:
            with TemporaryDirectory() as cache:
                name = f"{layer.name}/tuned"
                yield name, partial(overhead.first_call, name, layer, settings, Path(cache), True)
        return
    for layer in layers:
        for library in ("cupy", "torch"):
            name = f"{layer.name}/{library}"
            yield name, partial(overhead.warm_call, name, layer, settings, library)
    if MID_SIZED in layers:
        with TemporaryDirectory() as cache:
            for state in ("empty cache", "disk cache"):
                name = f"{MID_SIZED.name}/{state}"
                call = partial(overhead.first_call, name, MID_SIZED, settings, Path(cache))
                yield name, partial(call, state == "empty cache")
