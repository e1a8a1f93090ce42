"""`convkern profile`: what layers achieve, what limits them, and how the peer does."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path

from convkern.cli import destinations, layer_flags
from convkern.cli.arrays import array_maker
from convkern.cli.layer_flags import Task
from convkern.ir.dtype import DTYPES
from convkern.profiler.output import records, terminal
from convkern.profiler.output.records import Record, printable
from convkern.profiler.suites import profile_all
from convkern.runtime import driver
from convkern.tuning.options import options

FORMATS = ("json", "csv", "html")


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "profile",
        help="time layers against the GPU's peak, and against cuDNN or cuBLAS",
        description="Time and check layers, and say what limits each.",
        allow_abbrev=False,
    )
    layer_flags.add_layers(parser)
    layer_flags.add_settings(parser)
    parser.add_argument("--tune", action="store_true", help="tune each layer that has no winner")
    parser.add_argument("--no-peer", action="store_true", help="leave cuDNN and cuBLAS out")
    parser.add_argument("--dry-run", action="store_true", help="only list the layers; needs no GPU")
    for name in FORMATS:
        parser.add_argument(
            f"--{name}",
            nargs="?",
            type=Path,
            const=destinations.STDOUT,
            metavar="FILE",
            help="to a file, or in place of the table",
        )


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status, which is 1 if any layer has failed."""
    tasks = layer_flags.tasks_of(layer_flags.layers_of(arguments), arguments)
    paths = {name: path for name in FORMATS if (path := getattr(arguments, name))}
    destinations.check({f"--{name}": path for name, path in paths.items()}, arguments.file)
    settings = {name: getattr(arguments, name) for name in ("dtype", "layout", "precision")}
    if arguments.dry_run:
        if "html" in paths:
            raise ValueError("--html charts timings, and --dry-run takes none")
        flat, results = [_description(task) for task in tasks], []
    else:
        if "html" in paths:
            from convkern.profiler.output.page import as_html
        make_array = array_maker("profiling", random=True)
        jobs = [(task.layer.name, task.direction, task.call) for task in tasks]
        with options(tune=arguments.tune):
            results = profile_all(jobs, make_array, with_peer=not arguments.no_peer)
        flat = [result.record() for result in results]
        settings = {"device": driver.device(0).target.name, **settings}
    texts: dict[str, Callable[[], str]] = {
        "json": lambda: records.as_json(settings, flat),
        "csv": lambda: records.as_csv([record | settings for record in flat]),
        "html": lambda: as_html(settings, results),
    }
    for name, path in sorted(paths.items(), key=lambda item: item[1] == destinations.STDOUT):
        destinations.write(path, texts[name]())  # Files go first, as a pipe may close.
    if destinations.STDOUT not in paths.values():
        print(*(terminal.results_table(results) if results else _dry_table(flat)), sep="\n")
    return int(any("failure" in record for record in flat))


def _description(task: Task) -> Record:
    layer, itemsize = task.layer, DTYPES[task.arguments.dtype].itemsize
    shapes = layer.shapes_in(task.arguments.layout)
    return {
        "name": layer.name,
        "direction": task.direction,
        "shapes": " ".join("x".join(map(str, shape)) for shape in shapes),
        "flops": layer.flops,
        "bytes": sum(map(prod, shapes)) * itemsize,
    }


def _dry_table(flat: Sequence[Record]) -> Iterator[str]:
    rows = (
        [printable(value) if isinstance(value, str) else f"{value:,}" for value in each.values()]
        for each in flat
    )
    headings = "Layer", "Direction", "Shapes", "FLOPs", "Bytes"
    return terminal.table(headings, rows, numeric=headings[-2:])
