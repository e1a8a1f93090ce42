"""The columns of a layer file, which are also flags, and the layer that their values make."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields
from typing import Any

from convkern.layers.conv import AXES, SETTINGS, ConvLayer
from convkern.layers.gemm import GemmLayer

Layer = ConvLayer | GemmLayer

_PER_AXIS = [f"{setting}_{axis}" for setting in SETTINGS for axis in AXES]

COLUMNS: dict[type[Layer], list[str]] = {
    ConvLayer: [*(field.name for field in fields(ConvLayer)), *_PER_AXIS],
    GemmLayer: [field.name for field in fields(GemmLayer)],
}
ALL_COLUMNS = [*dict.fromkeys(name for names in COLUMNS.values() for name in names)]

SYNONYMS = {
    "layer": "name",
    "layer_name": "name",
    "batch": "n",
    "batch_size": "n",
    "channels": "c",
    "ifmap_height": "h",
    "ifmap_width": "w",
    "num_filter": "k",
    "num_filters": "k",
    "filter_height": "r",
    "filter_width": "s",
    "strides": "stride",
}
"""The headings of SCALE-Sim's topology files, and their near spellings."""


def missing_columns(kind: type[Layer], given: Collection[str]) -> list[str]:
    """The columns that a kind of layer needs, beside those that are given."""
    needed = {field.name for field in fields(kind) if field.default is MISSING}
    for pair in AXES.items():
        needed.update(pair if any(name in given for name in pair) else ())
    return [name for name in COLUMNS[kind] if name in needed and name not in given]


def layer_of(kind: type[Layer], values: Mapping[str, Any]) -> Layer:
    """The layer with these values in its columns. `pad_w` overrides `pad` along its axis."""
    if kind is GemmLayer:
        return GemmLayer(**values)
    axes = [axis for axis in AXES if axis in values]
    _check_padding(values, axes)
    arguments = {name: value for name, value in values.items() if name not in _PER_AXIS}
    arguments.update({setting: _per_axis(setting, values, axes) for setting in SETTINGS})
    return ConvLayer(**arguments)


def _per_axis(setting: str, values: Mapping[str, Any], axes: Collection[str]) -> tuple[int, ...]:
    default = getattr(ConvLayer, setting)
    for axis, taps in AXES.items():
        if axis not in axes and (value := values.get(f"{setting}_{axis}", default)) != default:
            raise ValueError(f"{setting}_{axis} is {value}, but the layer has no {axis} and {taps}")
    return tuple(values.get(f"{setting}_{axis}", values.get(setting, default)) for axis in axes)


def _check_padding(values: Mapping[str, Any], axes: list[str]) -> None:
    """Who writes a size and taps of 1 means that there is no such axis, so `pad` is ambiguous."""
    if len(axes) == 1 or not values.get("pad"):
        return
    for axis in axes:
        if values[axis] == values.get(AXES[axis]) == 1 and f"pad_{axis}" not in values:
            others = " and ".join(f"pad_{other}" for other in axes if other != axis)
            raise ValueError(
                f"{axis} and {AXES[axis]} are 1, and pad={values['pad']} would pad that axis too: "
                f"give {others} in place of pad, or write a {len(axes) - 1}-D layer, "
                f"which has no {axes[0]} and {AXES[axes[0]]}"
            )
