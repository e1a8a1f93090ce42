"""Layers as people list them: in CSV files of their own, or in the suites that come along."""

from convkern.layers.layer import ArrayMaker, ConvLayer, GemmLayer, Layer, LayerCall
from convkern.layers.reader import read_layers
from convkern.layers.suites import named_layer, suite, suite_names

__all__ = [
    "ArrayMaker",
    "ConvLayer",
    "GemmLayer",
    "Layer",
    "LayerCall",
    "named_layer",
    "read_layers",
    "suite",
    "suite_names",
]
