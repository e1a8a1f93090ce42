"""The profiler on the suite `resnet50`: how long it takes, and how far its times can be trusted.

`python -m bench.profiler` only runs the layers, for Nsight Compute to time.
"""

import csv
import json
import os
import statistics
import subprocess
import sys
import time
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import convkern as ck
from bench.figures import Figure
from bench.rows import Row
from bench.standalone import Standalone
from convkern.cli.arrays import array_maker
from convkern.layers import suite

SUITE, CALLS = "resnet50", 3
NSIGHT = "ncu --csv --clock-control none --cache-control none --metrics gpu__time_duration.sum"

_cache = cache(TemporaryDirectory)


def from_an_empty_cache(name: str) -> Row:
    return Row(name, seconds=_profile(0)[0])


def again(name: str) -> Row:
    (_, first), (seconds, second) = _profile(0), _profile(1)
    ratios = [a["seconds"] / b["seconds"] for a, b in zip(first, second, strict=True)]
    return Row(name, seconds=seconds, others={"difference": max(abs(r - 1) for r in ratios)})


def beside_nsight(name: str) -> Row:
    """For each layer: the time of its longest kernel, as a share of what Nsight Compute finds."""
    layers = _profile(1)[1]
    names = {kernel for layer in layers for kernel in layer["kernel_seconds"]}
    lines = _output(*NSIGHT.split(), sys.executable, "-m", __name__).splitlines()
    records = csv.DictReader(line for line in lines if line.startswith('"'))
    launches = (record for record in records if record["Kernel Name"] in names)
    (counts,) = (json.loads(line) for line in lines if line.startswith("["))
    shares = {}
    for layer, count in zip(layers, counts, strict=True):
        ours = layer["kernel_seconds"]
        longest = max(ours, key=ours.get)
        calls = [[*islice(launches, count)] for _ in range(CALLS)]
        theirs = (sum(_seconds(r) for r in call if r["Kernel Name"] == longest) for call in calls)
        shares[layer["name"]] = ours[longest] / statistics.median(theirs)
    return Row(name, others={"difference": max(abs(s - 1) for s in shares.values()), **shares})


def _seconds(record: dict[str, str]) -> float:
    assert record["Metric Unit"] == "ns"
    return float(record["Metric Value"].replace(",", "")) / 1e9


@cache
def _profile(turn: int) -> tuple[float, list[dict[str, Any]]]:
    """The seconds of the whole command, and its records."""
    began = time.perf_counter()
    output = _output(sys.executable, "-m", "convkern", "profile", "--suite", SUITE, "--json")
    return time.perf_counter() - began, json.loads(output)["layers"]


def _output(*command: str) -> str:
    environment = os.environ | {"CONVKERN_CACHE_DIR": _cache().name}
    return subprocess.check_output(
        command, cwd=Path(__file__).parents[1], env=environment, text=True
    )


def _run_layers() -> None:
    counts, make_array = [], array_maker("profiling", random=True)
    for layer in suite(SUITE):
        calls = [layer.call(make_array) for _ in range(CALLS)]
        plan = ck.plan(calls[0].function, *calls[0].arguments, **calls[0].keywords)
        counts.append(len(plan._runner.program.launches))
        for call in calls:
            call.run()
    print(json.dumps(counts))


EXPERIMENTS = [
    Standalone(
        "profiler",
        {"empty cache": from_an_empty_cache, "again": again, "nsight": beside_nsight},
        [
            Figure("from an empty cache, seconds", max, "seconds", ["empty cache"]),
            Figure("two runs, largest difference", max, "difference", ["again"]),
            Figure("Nsight Compute, largest difference", max, "difference", ["nsight"]),
        ],
    )
]

if __name__ == "__main__":
    _run_layers()
