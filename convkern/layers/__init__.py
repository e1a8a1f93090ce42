"""Layers as people list them: in CSV files of their own, or in the suites that come along."""

from convkern.layers.layer import (
    DIRECTIONS,
    ArrayMaker,
    ConvLayer,
    GemmLayer,
    Layer,
    LayerCall,
    placeholder,
)
from convkern.layers.reader import read_layers
from convkern.layers.suites import named_layer, suite, suite_names

__all__ = [
    "DIRECTIONS",
    "ArrayMaker",
    "ConvLayer",
    "GemmLayer",
    "Layer",
    "LayerCall",
    "named_layer",
    "placeholder",
    "read_layers",
    "suite",
    "suite_names",
]
