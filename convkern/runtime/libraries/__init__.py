"""The array libraries: how to read their arrays, and how to get memory and streams from them.

None is imported before one of its arrays has been passed.
"""

import sys
from collections.abc import Callable
from functools import cache

import numpy as np

from convkern.runtime.libraries.base import Array, DeviceLibrary, Identity, Library, Shape
from convkern.runtime.libraries.of_cupy import CuPy
from convkern.runtime.libraries.of_numpy import NumPy
from convkern.runtime.libraries.of_pycuda import PyCuda
from convkern.runtime.libraries.of_pytorch import PyTorch

__all__ = ["Array", "DeviceLibrary", "Library", "Shape", "identifier_of", "library_of"]

_ON_DEVICES = (
    ("cupy", "ndarray", CuPy),
    ("torch", "Tensor", PyTorch),
    ("pycuda.gpuarray", "GPUArray", PyCuda),
)


@cache
def _library_of(kind: type) -> Library | None:
    if issubclass(kind, np.ndarray):
        masked = "numpy.ma" in sys.modules and issubclass(kind, np.ma.MaskedArray)
        return None if masked else _instance(NumPy)
    for module, name, library in _ON_DEVICES:
        if sys.modules.get(module) and issubclass(kind, getattr(sys.modules[module], name)):
            return _instance(library)
    return None


# The typed aliases are for mypy, which will not pass a class to a cached function.
library_of: Callable[[type], Library | None] = _library_of
"""The library whose own arrays are of a type. Others must be borrowed (see `foreign`)."""


@cache
def _identifier_of(kind: type) -> Callable[[Array], Identity]:
    library = library_of(kind)
    assert library
    return library.identify


identifier_of: Callable[[type], Callable[[Array], Identity]] = _identifier_of


@cache
def _instance(library: Callable[[], Library]) -> Library:
    return library()
