"""The layers that come with the library, in the layer files beside this one."""

from functools import cache
from pathlib import Path

from convkern.layers.columns import Layer
from convkern.layers.reader import read_layers


def suite_names() -> list[str]:
    return list(dict.fromkeys(layer.suite for layer in _layers()))


def suite(name: str) -> list[Layer]:
    """The layers of a suite such as "resnet50"."""
    if name not in suite_names():
        raise ValueError(f"there is no suite {name!r}; the suites are {', '.join(suite_names())}")
    return [layer for layer in _layers() if layer.suite == name]


def named_layer(name: str) -> Layer:
    """One layer of any suite, such as "alexnet2"."""
    for layer in _layers():
        if layer.name == name:
            return layer
    raise ValueError(f"no suite has a layer {name!r}")


@cache
def _layers() -> tuple[Layer, ...]:
    paths = sorted(Path(__file__).parent.glob("*.csv"))
    return tuple(layer for path in paths for layer in read_layers(path))
