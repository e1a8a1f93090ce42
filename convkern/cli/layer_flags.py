"""The flags with which commands are told of layers, and of how to run them."""

import argparse
from pathlib import Path
from typing import NamedTuple

from convkern.ir.dtype import DTYPES
from convkern.layers import (
    DIRECTIONS,
    LAYOUTS,
    ArrayMaker,
    ConvLayer,
    GemmLayer,
    Layer,
    LayerCall,
    named_layer,
    read_layers,
    suite,
    suite_names,
)
from convkern.layers.cells import FLAG_COLUMNS, TEXT_COLUMNS, cell_value
from convkern.layers.columns import ALL_COLUMNS, COLUMNS, layer_of, missing_columns
from convkern.tuning.options import PRECISIONS

_SIZES = [name for name in ALL_COLUMNS if name not in TEXT_COLUMNS]


class Task(NamedTuple):
    layer: Layer
    direction: str
    arguments: argparse.Namespace

    def call(self, make_array: ArrayMaker, dtype: str | None = None) -> LayerCall:
        return self.layer.call(
            make_array,
            dtype=dtype or self.arguments.dtype,
            layout=self.arguments.layout,
            precision=self.arguments.precision,
            direction=self.direction,
        )


def add_layers(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("layers", "A file, a suite, a layer of a suite, or sizes.")
    group.add_argument("file", nargs="?", type=Path, metavar="FILE.csv")
    group.add_argument("--suite", help=f"one of {', '.join(suite_names())}")
    group.add_argument("--layer", metavar="NAME", help="such as alexnet2 or s4096")
    sizes = parser.add_argument_group(
        "sizes",
        "The columns of a layer file: n inputs of c channels and size d by h by w under k filters "
        "of t by r by s taps, or an m by k matrix times a k by n one. A 2-D layer has no d and t, "
        "and a 1-D one no h and r either.",
    )
    for name in _SIZES:
        if name in FLAG_COLUMNS:
            sizes.add_argument(_flag(name), action="store_const", const="1")
        else:
            sizes.add_argument(_flag(name), metavar="N")


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", choices=DTYPES, default="float32", help="float32 by default")
    parser.add_argument(
        "--layout",
        choices=LAYOUTS,
        default="NCHW",
        help="where the channels are, in layers of every rank; first by default",
    )
    parser.add_argument("--precision", choices=PRECISIONS, help="by default, each function's own")
    parser.add_argument(
        "--direction", choices=(*DIRECTIONS, "all"), default="forward", help="of a convolution"
    )


def given(arguments: argparse.Namespace) -> list[str]:
    """The flags of layers and settings that are not at their defaults."""
    parser = argparse.ArgumentParser()
    add_layers(parser)
    add_settings(parser)
    defaults = vars(parser.parse_args([]))
    del defaults["file"]
    return [_flag(name) for name, value in defaults.items() if getattr(arguments, name) != value]


def tasks_of(layers: list[Layer], arguments: argparse.Namespace) -> list[Task]:
    directions = DIRECTIONS if arguments.direction == "all" else (arguments.direction,)
    if isinstance(layers[0], GemmLayer):
        if "forward" not in directions:
            raise ValueError(f"--direction {arguments.direction} is for convolutions, not products")
        directions = ("forward",)
    return [Task(layer, direction, arguments) for layer in layers for direction in directions]


def layers_of(arguments: argparse.Namespace) -> list[Layer]:
    sizes = {name: text for name in _SIZES if (text := getattr(arguments, name)) is not None}
    named = arguments.file, arguments.suite, arguments.layer, sizes or None
    if sum(each is not None for each in named) != 1:
        raise ValueError("give one of FILE.csv, --suite, --layer, or sizes such as --m --n --k")
    if arguments.file:
        return read_layers(arguments.file)
    if sizes:
        return [_layer_of(sizes)]
    return [named_layer(arguments.layer)] if arguments.suite is None else suite(arguments.suite)


def _layer_of(sizes: dict[str, str]) -> Layer:
    kind = GemmLayer if "m" in sizes else ConvLayer
    what = "a product" if kind is GemmLayer else "a convolution"
    if foreign := [name for name in sizes if name not in COLUMNS[kind]]:
        raise ValueError(f"{what} takes no {', '.join(map(_flag, foreign))}")
    if missing := missing_columns(kind, sizes):
        raise ValueError(f"{what} needs {', '.join(map(_flag, missing))} too")
    values = {name: cell_value(_flag(name), name, text) for name, text in sizes.items()}
    return layer_of(kind, {"name": "layer", **values})


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
