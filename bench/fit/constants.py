"""The constants that are fitted, and how to try other values of them."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

FITTED: dict[str, tuple[str, ...]] = {
    "banded.mainloop": (),
    "cost": ("HOST_LAUNCH", "BRIEF"),
    "direct.conv": (),
    "direct.staged_conv": (),
    "direct.staged_wgrad": (),
    "direct.wgrad": (),
    "gather.cost": ("STRIDED_COLUMNS",),
    "gemm.simt_mainloop": (),
    "gemm.sm80_mma": (
        "LATE_OPERANDS",
        "FP64_L2_BYTES_PER_CYCLE",
        "FP64_TILE_PER_ELEMENT",
        "FP64_K_TILE_LATENCY",
        "FP64_EXPOSED_ENDS",
    ),
    "gemm.sm90_cost": (),
    "gemm.sm90_simt": ("MOST_PADDING",),
    "gemm.split_k": ("CLUSTERED_SHARE", "STREAM_K_GAIN"),
    "gemm.tensor_op": (),
    "winograd.family": (),
}
"""Modules of `convkern.kernels`. Their positive floats are fitted, but for those listed."""


class Constant(NamedTuple):
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


Values = Mapping[Constant, float]


def current() -> dict[Constant, float]:
    return {
        Constant(module, name): value
        for module, fixed in FITTED.items()
        for name, value in _namespace(module).items()
        if name.isupper() and isinstance(value, float) and value > 0 and name not in fixed
    }


@contextmanager
def set_to(values: Values, *, fresh: bool = True) -> Iterator[None]:
    """Unless `fresh`, the kernels' caches keep what they worked out from the other values."""
    places = [(each, constant) for constant in values for each in _holders(constant)]
    before = [namespace[constant.name] for namespace, constant in places]
    try:
        for namespace, constant in places:
            namespace[constant.name] = values[constant]
        if fresh:
            _clear_caches()
        yield
    finally:
        for (namespace, constant), value in zip(places, before, strict=True):
            namespace[constant.name] = value
        if fresh:
            _clear_caches()


def _clear_caches() -> None:
    """The objects in them go too, with their cached properties."""
    for each in _caches():
        each.cache_clear()


@cache
def _caches() -> list[Any]:
    return [
        each for space in _namespaces() for each in space.values() if hasattr(each, "cache_clear")
    ]


@cache
def _holders(constant: Constant) -> list[dict[str, Any]]:
    """The namespace of its module, and of those that import it by name."""
    value = _namespace(constant.module)[constant.name]
    return [space for space in _namespaces() if space.get(constant.name) is value]


def _namespace(module: str) -> dict[str, Any]:
    return vars(import_module(f"convkern.kernels.{module}"))


def _namespaces() -> list[dict[str, Any]]:
    return [
        vars(each) for name, each in sys.modules.items() if name.startswith("convkern.kernels.")
    ]
