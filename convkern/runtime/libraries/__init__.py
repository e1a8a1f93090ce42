"""The array libraries: how to read their arrays, and how to get memory and streams from them.

None is imported before one of its arrays has been passed.
"""

import sys
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace

import numpy as np

from convkern.runtime import driver
from convkern.runtime.libraries.base import Array, DeviceLibrary, Identity, Library, Shape
from convkern.runtime.libraries.of_cupy import CuPy
from convkern.runtime.libraries.of_numpy import NumPy
from convkern.runtime.libraries.of_pycuda import PyCuda
from convkern.runtime.libraries.of_pytorch import PyTorch

__all__ = ["Array", "DeviceLibrary", "Library", "Shape", "adopt", "identifier_of", "library_of"]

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


library_of: Callable[[type], Library | None] = _library_of
"""The library whose own arrays are of a type. Others must be adopted first."""


@cache
def _identifier_of(kind: type) -> Callable[[Array], Identity]:
    library = library_of(kind)
    assert library
    return library.identify


identifier_of: Callable[[type], Callable[[Array], Identity]] = _identifier_of


def adopt(name: str, array: Array) -> Array:
    """The array itself if its library is known, or else a CuPy view of the same device memory."""
    if array is None or library_of(type(array)):
        return array
    dlpack = hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA
    interface = (
        getattr(array, "__cuda_array_interface__", None) if name == "out" or not dlpack else None
    )
    if not dlpack and interface is None:
        raise TypeError(f"{name} must be a CUDA array or a NumPy array, got {type(array).__name__}")
    if name == "out" and interface and interface["data"][1]:
        raise ValueError(f"out is a read-only {type(array).__name__}")
    import cupy

    if dlpack or interface is None:
        return cupy.from_dlpack(array)
    # Given the producer's stream, CuPy would make the host wait for it.
    interfaced = SimpleNamespace(owner=array, __cuda_array_interface__=interface | {"stream": None})
    view = cupy.asarray(interfaced)
    if producer := interface.get("stream"):
        with driver.device(view.device.id).current():
            driver.order_streams(producer, cupy.cuda.get_current_stream(view.device.id).ptr)
    return view


_DLPACK_CUDA = (2, 13)
"""DLPack's numbers for device memory and for managed memory."""


@cache
def _instance(library: Callable[[], Library]) -> Library:
    return library()
