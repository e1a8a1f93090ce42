"""The file of timings. A line of JSON adds algorithms to a case, or replaces their times."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from bench import planning, zoo
from bench.settings import Settings
from convkern.arch.target import Target

Timings = dict["Case", dict[str, float]]
"""For each case, the device's seconds by the printed form of the algorithm."""


class Case(NamedTuple):
    layer: str
    """The name of one of the zoo's fitted half."""
    mode: str
    direction: str

    def task(self, target: Target) -> planning.Task:
        settings = Settings(*zoo.MODES[self.mode], direction=self.direction)
        return planning.task_for(zoo.half("fitted")[self.layer], settings, target)

    def __str__(self) -> str:
        return "/".join(self)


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
