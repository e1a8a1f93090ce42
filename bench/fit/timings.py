"""The file of timings. A line of JSON adds algorithms to a case, or replaces their times."""

import json
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from random import Random
from typing import NamedTuple

from bench import planning, zoo
from bench.settings import Settings
from convkern.arch.target import Target
from convkern.layers import DIRECTIONS, ConvLayer, named_layer, suite

Timings = dict["Case", dict[str, float]]
"""For each case, the device's seconds by the printed form of the algorithm."""


MODES = zoo.MODES | {
    "bf16-nchw": ("bfloat16", "NCHW", None),
    "ieee": ("float32", "NCHW", "ieee"),
    "tf32": ("float32", "NHWC", "tf32"),
}
SUITES = "classic", "resnet50", "diffusion", "awkward", "square", "skewed", "volume", "audio"
MODES_OF_OTHER_RANKS = {"volume": ("auto", "bf16-nchw", "bf16"), "audio": ("auto", "bf16-nchw")}


class Case(NamedTuple):
    layer: str
    """The name of one of the zoo's fitted half, or of a suite's layer."""
    mode: str
    direction: str

    def task(self, target: Target) -> planning.Task:
        layer = zoo.half("fitted").get(self.layer) or named_layer(self.layer)
        dtype, layout, precision = MODES[self.mode]
        settings = Settings(dtype, layout, precision, direction=self.direction)
        return planning.task_for(layer, settings, target)

    def __str__(self) -> str:
        return "/".join(self)


def cases() -> list[Case]:
    """The zoo's fitted half, and then the suites, which have the large layers that it lacks."""
    names = [*zoo.half("fitted")]
    Random(0).shuffle(names)  # Then a run that is cut short has a fair sample.
    found = [*product(names, zoo.MODES, DIRECTIONS)]
    for layer in (each for name in SUITES for each in suite(name)):
        if modes := MODES_OF_OTHER_RANKS.get(layer.suite):
            found += product([layer.name], modes, DIRECTIONS)
        elif isinstance(layer, ConvLayer):
            found += product([layer.name], (*zoo.MODES, "bf16-nchw"), DIRECTIONS)
            found += product([layer.name], ("ieee", "tf32"), ["forward"])
        else:
            found += product([layer.name], (*zoo.MODES, "ieee"), ["forward"])
    return [Case(*each) for each in found]


def load(path: Path) -> Timings:
    timings: Timings = {}
    for number, line in enumerate(path.read_text().splitlines() if path.exists() else (), 1):
        try:
            *case, microseconds = json.loads(line)
            seconds = {algorithm: time / 1e6 for algorithm, time in microseconds.items()}
            timings.setdefault(Case(*case), {}).update(seconds)
        except (ValueError, TypeError, AttributeError):
            raise ValueError(f"{path}: line {number} does not hold timings") from None
    return timings


def append(path: Path, case: Case, seconds: Mapping[str, float]) -> None:
    microseconds = {algorithm: round(1e6 * time, 2) for algorithm, time in seconds.items()}
    with path.open("a") as file:
        file.write(json.dumps([*case, microseconds], separators=(",", ":")) + "\n")
