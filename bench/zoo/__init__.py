"""Layers of many models, in a half that the cost model is fitted on and a half that judges it."""

from functools import cache
from pathlib import Path

from convkern.layers import Layer, read_layers

PATH = Path(__file__).with_name("layers.csv")
HALVES = ("fitted", "unfitted")
BATCHES = (1, 8, 32, 128)
MODES = {"auto": ("float32", "NCHW", "auto"), "bf16": ("bfloat16", "NHWC", None)}
"""The type, layout and precision of each way that the layers are run."""


@cache
def half(name: str) -> dict[str, Layer]:
    """Its layers by name."""
    return {layer.name: layer for layer in read_layers(PATH) if layer.suite == name}
