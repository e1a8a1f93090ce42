"""The definition of a filter."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from convkern.arch.target import Target
from convkern.cpu.tiling import Array
from convkern.ir.algorithm import KernelFamily
from convkern.ir.filter import FilterProblem
from convkern.ir.problem import Check
from convkern.kernels.stencil import filter as stencil
from convkern.kernels.stencil import plain
from convkern.ops.filter import cpu


class Filter(FilterProblem):
    """Its kernels take an image's sizes at run time, and it is neither tuned nor profiled."""

    kind = "filter"

    def families(self) -> Sequence[KernelFamily]:
        return plain.FAMILY, stencil.FAMILY

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        cpu.correlate(self, arrays, scalars)

    def checks(self, target: Target, precision: str | None) -> Iterator[Check]:
        raise NotImplementedError("filters are not tuned")

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        raise NotImplementedError("PyTorch has no such filter")
