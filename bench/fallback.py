"""What a NaN, an infinity or an outlier costs a call under "auto", in time and in accuracy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import inf, nan
from statistics import geometric_mean

from bench import planning
from bench.figures import Figure
from bench.rows import Row
from bench.settings import Settings
from bench.standalone import Standalone
from convkern.arch.target import Target
from convkern.ir.program import Program
from convkern.layers import named_layer
from convkern.runtime.libraries import Array

LAYERS = ("s2_3x3", "s3_reduce", "unet640")
OPERANDS = {"forward": ("x", "w"), "grad-input": ("w", "dy"), "grad-weight": ("x", "dy")}
VALUES = {"nan": nan, "inf": inf, "outlier": 1e8}
"""What one element of an operand is set to."""


def _flaws(direction: str) -> list[str]:
    single = (f"{value}-in-{operand}" for value in VALUES for operand in OPERANDS[direction])
    return ["clean", *single, "all-nan"]


def _programs(name: str, target: Target) -> Iterator[Program]:
    layer, direction, _ = name.split("/")
    for precision in ("auto", "ieee"):
        settings = Settings(precision=precision, direction=direction)
        yield from planning.programs(named_layer(layer), settings, target)


def _measure(name: str) -> Row:
    layer, direction, flaw = name.split("/")
    return replace(_rows(layer, direction)[flaw], name=name)


@cache
def _rows(layer: str, direction: str) -> dict[str, Row]:
    """All flaws of a call at once, as they take turns with its clean data."""
    from bench import flawed
    from bench.gradients import workload_for

    settings = Settings(precision="auto", direction=direction)
    workload = workload_for(named_layer(layer), settings).fill()
    clean = dict(zip(OPERANDS[direction], workload.call.arrays, strict=True))
    if "x" in clean:
        clean["x"].relu_()
    data = {flaw: _with(flaw, clean) for flaw in _flaws(direction)}
    return dict(zip(data, flawed.measure(workload, [*data.values()]), strict=True))


def _with(flaw: str, clean: dict[str, Array]) -> tuple[Array, ...]:
    """A single value is central in the first image or filter, so that it never meets padding."""
    arrays = {name: array.clone() for name, array in clean.items()}
    if flaw == "all-nan":
        return tuple(array.fill_(nan) for array in arrays.values())
    if flaw != "clean":
        value, operand = flaw.split("-in-")
        middle = (size // 2 for size in arrays[operand].shape[1:])
        arrays[operand][0, *middle] = VALUES[value]
    return tuple(arrays.values())


_ROWS = [f"{layer}/{d}/{flaw}" for layer in LAYERS for d in OPERANDS for flaw in _flaws(d)]
_SINGLE = [name for name in _ROWS if "-in-" in name]
_FIGURES = [
    *(
        Figure(f"{kind}, time over clean", geometric_mean, "slowdown", over)
        for kind in (*VALUES, "all-nan")
        if (over := [name for name in _ROWS if f"/{kind}" in name])
    ),
    Figure("one value, most time over clean", max, "slowdown", _SINGLE),
    Figure("one value, largest error", max, "error", _SINGLE),
    Figure('one value, most error over that of "ieee"', max, "error_over_ieee", _SINGLE),
    Figure("results that are wrongly finite, or wrongly not", sum, "misplaced", _ROWS),
]
EXPERIMENTS = [Standalone("fallback", dict.fromkeys(_ROWS, _measure), _FIGURES, _programs)]
