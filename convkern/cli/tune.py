"""`convkern tune`: store a winner for each layer of a file or a suite."""

import argparse
import re

from convkern.cli import layer_flags
from convkern.cli.arrays import array_maker
from convkern.cli.layer_flags import Task
from convkern.layers import ArrayMaker
from convkern.ops.find import tune_call
from convkern.profiler.output.records import one_line, title_of
from convkern.tuning.options import options
from convkern.tuning.records import RECORDS

WIDEST_NAME = 32
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "tune",
        help="find and store the fastest algorithm for each layer",
        description="Tune layers. Later calls of their shapes run the winners.",
        allow_abbrev=False,
    )
    layer_flags.add_layers(parser)
    layer_flags.add_settings(parser)
    parser.add_argument(
        "--workspace-limit", type=_byte_count, metavar="BYTES", help="such as 0, 65536 or 256MiB"
    )
    parser.add_argument("--all", action="store_true", help="try every algorithm, as find does")


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status, which is 1 if any layer has failed."""
    tasks = layer_flags.tasks_of(layer_flags.layers_of(arguments), arguments)
    make_array = array_maker("tuning", random=False)
    names = [title_of(task.layer.name, task.direction) for task in tasks]
    width = min(max(map(len, ["Layer", *names])), WIDEST_NAME)
    print(f"{'Layer':<{width}}  {'ms':>9}  {'TFLOP/s':>7}  Algorithm", flush=True)
    tuned = 0
    for number, (name, task) in enumerate(zip(names, tasks, strict=True), 1):
        try:
            row = _tune(task, f"{name} ({number} of {len(tasks)})", make_array)
            tuned += 1
        except Exception as error:
            row = f"failed: {one_line(error)}"
        print(f"{name:<{width}}  {row}", flush=True)
    print(f"Stored winners for {tuned} of {len(tasks)} layers in {RECORDS.folder}")
    return 0 if tuned == len(tasks) else 1


def _tune(task: Task, title: str, make_array: ArrayMaker) -> str:
    layer, _, arguments = task
    with options(workspace_limit=arguments.workspace_limit):
        call = task.call(make_array).prepared()
        (best, *_), stored = tune_call(call, title, thorough=arguments.all)
    if not stored:
        raise OSError(f"could not store {best.algorithm}: is {RECORDS.folder} read-only, or full?")
    return f"{best.seconds * 1e3:9.4f}  {layer.flops / best.seconds / 1e12:7.1f}  {best.algorithm}"


def _byte_count(text: str) -> int:
    if match := re.fullmatch(r"([0-9]+) ?(?:([kmg])(?:ib)?)?", text.lower()):
        return int(match[1]) * _UNITS[match[2]]
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of bytes, KiB, MiB or GiB")
