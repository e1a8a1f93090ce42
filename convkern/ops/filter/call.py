"""How the functions with SciPy's signatures take their arrays, and run a filter."""

import sys
from collections.abc import Callable
from dis import opname
from types import ModuleType
from typing import Any

import numpy as np

from convkern.ir.dtype import EVERY_DTYPE
from convkern.ir.tensor import Tensor
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.runtime.libraries import Array
from convkern.tuning.options import current_options

_CHARACTERS = frozenset("?bBhHiIlLqQefdFD")
"""NumPy's codes for the types that are covered."""


class FilterCall(Call):
    """A call whose arrays may each have any type."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: lib.describe(name, a, EVERY_DTYPE) for name, (lib, a) in self.given().items()}


def run(call: FilterCall) -> Array:
    options = current_options()
    return dispatch.run(call, options._replace(tune=False) if options.tune else options)


def module_of(*values: object) -> ModuleType:
    """CuPy if any of the values is its array, and else NumPy."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy and any(isinstance(each, cupy.ndarray) for each in values) else np


def as_arrays(package: str, **values: object) -> list[Array]:
    """Arrays stay as they are. Lists and numbers go to where the first array is."""
    xp, arrays = module_of(*values.values()), []
    for name, value in values.items():
        array: Array = value
        if not isinstance(value, xp.ndarray):
            if hasattr(value, "__cuda_array_interface__"):
                kind = type(value).__name__
                raise TypeError(f"{name} must be of CuPy or NumPy: pass cupy.asarray of the {kind}")
            if isinstance(value, np.ndarray):
                raise TypeError(f"{name} is on the host, but another array is on a GPU")
        if xp is np or not isinstance(value, xp.ndarray):
            array = np.asarray(value)
        check_dtype(package, name, array.dtype)
        if not isinstance(array, xp.ndarray):
            with next(each for each in values.values() if isinstance(each, xp.ndarray)).device:
                array = xp.asarray(array)
        elif xp is np and any(stride % array.itemsize for stride in array.strides):
            array = array.copy()  # It is a field of a record array.
        arrays.append(array)
    return arrays


def check_dtype(package: str, name: str, dtype: np.dtype[Any]) -> None:
    if dtype.char not in _CHARACTERS:
        raise not_covered(package, f"the dtype {dtype} of {name}")


def not_covered(package: str, what: str) -> NotImplementedError:
    return NotImplementedError(
        f"convkern.{package} does not cover {what}: see cupyx.scipy.{package} or scipy.{package}"
    )


def missing_names(package: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which says where the rest of SciPy's functions are."""

    def missing(name: str) -> Any:
        # `from module import name` would drop an AttributeError, with its message.
        caller = sys._getframe(1)
        is_import = opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        raise (ImportError if is_import else AttributeError)(*not_covered(package, repr(name)).args)

    return missing
