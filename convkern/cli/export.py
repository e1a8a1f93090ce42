"""`convkern export`: a C header and source for each layer. It needs no GPU."""

import argparse
from pathlib import Path

from convkern.arch.target import ARCHITECTURES
from convkern.cli import layer_flags
from convkern.cli.layer_flags import Task
from convkern.export import files
from convkern.export.spelling import INCLUDED, identifier
from convkern.layers import placeholder
from convkern.ops import routines
from convkern.tuning.options import Options


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "export",
        help="write layers as C that needs only the CUDA driver",
        description="Write a C header and source for each layer, with its machine code.",
        allow_abbrev=False,
    )
    layer_flags.add_layers(parser)
    layer_flags.add_settings(parser)
    parser.add_argument("--folder", type=Path, default=Path(), help="the current one by default")
    parser.add_argument("--name", help="of the files and functions, in place of the layer's own")
    parser.add_argument(
        "--arch", choices=ARCHITECTURES, help="by default the first GPU's, or sm_90 with no GPU"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def run(arguments: argparse.Namespace) -> int:
    layers = layer_flags.layers_of(arguments)
    if arguments.name is not None and len(layers) > 1:
        raise ValueError(f"--name is for one layer, but there are {len(layers)}")
    tasks = _by_name(layer_flags.tasks_of(layers, arguments))
    files.check(arguments.folder, tasks, arguments.overwrite)
    target = ARCHITECTURES[arguments.arch] if arguments.arch else routines.usual_target()
    chosen = {
        name: routines.chosen(task.call(placeholder).prepared(), target, Options())
        for name, task in tasks.items()
    }
    files.write(arguments.folder, chosen, arguments.overwrite)
    for name, routine in chosen.items():
        print(f"{arguments.folder / name}.h and .c, for {target.name}: {routine.algorithm}")
    return 0


def _by_name(tasks: list[Task]) -> dict[str, Task]:
    """Names must differ in more than their case, which some file systems ignore."""
    named: dict[str, tuple[str, Task]] = {}
    for task in tasks:
        name = _name_of(task)
        if name.lower() in named:
            first, second = named[name.lower()][1].layer.name, task.layer.name
            raise ValueError(f"the layers {first!r} and {second!r} would both be {name}.c")
        named[name.lower()] = name, task
    return dict(named.values())


def _name_of(task: Task) -> str:
    name: str | None = task.arguments.name
    if name is None:
        name = identifier(task.layer.name)
        if not name[:1].isalpha() or name.lower() in INCLUDED:
            name = identifier(f"layer {name}")
    is_told_apart = task.arguments.name is None or task.arguments.direction == "all"
    if is_told_apart and task.direction != "forward":
        return f"{name}_{identifier(task.direction)}"
    return name
