"""ResNet-50's first training step under `enable()`, in a new process, to the step's end.

`python -m bench.startup RECIPE START` is that process. PyTorch is imported, and the model and its
batch are on the GPU, when its clock starts.
"""

import json
import sys
import time
from functools import cache
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory

import convkern as ck
from bench.figures import Figure
from bench.processes import report_of
from bench.rows import Row, WrongResultError
from bench.standalone import Standalone
from bench.training import Recipe, Step

RECIPES = {"float32": Recipe(), "bfloat16": Recipe(autocast=True, channels_last=True)}
STARTS = "prepared", "unprepared", "disk"


def measure(name: str) -> Row:
    recipe, start = name.split("/")
    folder = _cache_of(recipe, "prepared" if start == "disk" else start)
    if start == "disk" and not any(Path(folder.name).iterdir()):
        measure(f"{recipe}/prepared")
    report = report_of(__name__, [recipe, start], Path(folder.name))
    if not isfinite(report["loss"]):
        raise WrongResultError(f"the loss is {report['loss']}")
    if start != "unprepared" and report["compiled by the step"]:
        raise WrongResultError(f"the step compiled {report['compiled by the step']} kernels")
    return Row(name, seconds=report["seconds"], others={"kernels": report["compiled"]})


@cache
def _cache_of(recipe: str, start: str) -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def _first_step(recipe: str, start: str) -> dict[str, float]:
    import torch

    step = Step("resnet50", RECIPES[recipe], "enable")
    torch.cuda.synchronize()
    began = time.perf_counter()
    if start == "prepared":
        step.prepare()
    ahead = ck.cache_info().compiled
    with step.backend():
        loss = float(step())
    seconds, compiled = time.perf_counter() - began, ck.cache_info().compiled
    late = compiled - ahead
    return {"seconds": seconds, "loss": loss, "compiled": compiled, "compiled by the step": late}


_ROWS = {start: [f"{recipe}/{start}" for recipe in RECIPES] for start in STARTS}
_FIGURES = [Figure(f"{start}, most seconds", max, "seconds", _ROWS[start]) for start in STARTS]
_MEASURES = {name: measure for names in _ROWS.values() for name in names}
EXPERIMENTS = [Standalone("startup", _MEASURES, _FIGURES)]

if __name__ == "__main__":
    print(json.dumps(_first_step(*sys.argv[1:])))
