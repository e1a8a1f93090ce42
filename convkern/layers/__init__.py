"""Layers as people list them: in CSV files of their own, or in the suites that come along."""

from convkern.layers.columns import Layer
from convkern.layers.conv import LAYOUTS, ConvLayer, functions_of
from convkern.layers.gemm import GemmLayer
from convkern.layers.layer import DIRECTIONS, ArrayMaker, LayerCall, placeholder
from convkern.layers.reader import read_layers
from convkern.layers.suites import named_layer, suite, suite_names

__all__ = [
    "DIRECTIONS",
    "LAYOUTS",
    "ArrayMaker",
    "ConvLayer",
    "GemmLayer",
    "Layer",
    "LayerCall",
    "functions_of",
    "named_layer",
    "placeholder",
    "read_layers",
    "suite",
    "suite_names",
]
