"""Dgrad: the input gradient of a convolution, which is also the transposed convolution."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

from convkern.cpu.epilogue import CpuEpilogue
from convkern.cpu.tiling import Array
from convkern.ir.algorithm import KernelFamily
from convkern.ir.contraction import Bound, Contraction, Linear, Operand
from convkern.ir.dim import dynamic
from convkern.ir.problem import SizeClass
from convkern.ir.tensor import Tensor
from convkern.kernels import strided_dgrad
from convkern.ops.conv import cpu
from convkern.ops.conv.phases import Phase, meets_every_pixel, phases
from convkern.ops.conv.problem import ConvProblem, axes_named, windowed

FEW_CHANNELS, FEW_HALF_CHANNELS = 16, 128
"""Below this many channels, the pixels of a place join them in N, to fill a tile. That rules out
FP16x3, whose guard needs one pixel in each row."""


@dataclass(frozen=True)
class Dgrad(ConvProblem):
    """Computes `x`, where `y` is the gradient of the result. With a stride, that takes parts."""

    part: tuple[Phase, ...] | None = None
    """The phase along each axis whose pixels alone are wanted; or none, for all pixels with
    an empty K, which the other parts then overwrite."""

    kind = "inputgradient"

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.y, self.w

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.x,)

    @property
    def flops(self) -> int:
        c = self.implicit_gemm
        return super().flops if self.part is None else 2 * int(c.count((*c.sizes,)))

    @cached_property
    def parts(self) -> tuple[Self, ...]:
        if self.part is not None:
            return (self,)
        # Where one window covers the image, a stride of the whole filter skips all padding.
        shapes = (tensor.shape[2:] for tensor in (self.x, self.w, self.y))
        strides = [
            taps if outputs == 1 == each.dilation and size + each.padding <= taps else each.stride
            for size, taps, outputs, each in zip(*shapes, self._sliding, strict=True)
        ]
        windows = self.w.shape[2:], strides, self.dilation
        found = [*product(*map(phases, self.x.dims[2:], *windows, self.padding))]
        blank = [] if found and all(map(meets_every_pixel, *windows)) else [()]
        return tuple(replace(self, part=part) for part in (*blank, *found))

    @cached_property
    def implicit_gemm(self) -> Contraction:
        """The GEMM of a part, or else of the first part. M is the places, N a group's channels."""
        if not (part := self.part):
            return self.parts[0].implicit_gemm if part is None else self._blank()
        places, taps, remainders = self._outputs, self._taps, axes_named("lij", self.rank)
        channel, filter_, sizes = self._in_group("c"), self._in_group("k"), self._sizes
        for phase, place, remainder, tap in zip(part, places, remainders, taps, strict=True):
            sizes |= {place: phase.places, remainder: phase.remainders, tap: phase.taps}
        a = windowed(self.y, filter_, *map(Phase.output, part, places, taps))
        b = Operand.of(self.w, (filter_, "c", *map(Phase.tap, part, taps, remainders)))
        pixels = [*map(Phase.pixel, part, places, remainders)]
        few = sizes["c"] < (FEW_HALF_CHANNELS if self.dtype.is_half else FEW_CHANNELS)
        batch, n_axes = (("g",), (*remainders, "c")) if few else (("g", *remainders), ("c",))
        axes = batch, ("n", *places), n_axes, (*taps, "k")
        c = self._contraction(sizes, axes, a, b, ("n", channel, *pixels))
        # With one remainder, each place has its pixel within the image.
        edges = zip(pixels, part, strict=True)
        bounds = tuple(Bound(at, phase.size) for at, phase in edges if phase.remainders > 1)
        return replace(c, out=replace(c.out, bounds=bounds))

    def families(self) -> Sequence[KernelFamily]:
        families = super().families()
        return strided_dgrad.families(families) if len(self.parts) > 1 else families

    def size_classes(self) -> Iterator[SizeClass[Self]]:
        for each in super().size_classes():
            axes = zip(self.part or (), each.dynamic.x.dims[2:], each.dynamic.padding, strict=False)
            part = self.part and tuple(replace(p, size=n, padding=pad) for p, n, pad in axes)
            yield each._replace(dynamic=replace(each.dynamic, part=part))

    def with_any_taps(self) -> Self:
        part = self.part and tuple(
            replace(phase, first=dynamic(phase.first), taps=dynamic(phase.taps))
            for phase in self.part
        )
        return replace(self, part=part)

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        output, parts = CpuEpilogue.of(self, arrays, scalars), (each.part for each in self.parts)
        cpu.dgrad(arrays[0], arrays[1], parts, self.groups, output)

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        return self._cudnn.dgrad(*operands)

    def _blank(self) -> Contraction:
        pixels = axes_named("dhw", self.rank)
        sizes = dict(zip(("n", "c", *pixels), self.x.dims, strict=True), k=0)
        a, b = (Operand(tensor.name, tensor.dtype, Linear({})) for tensor in self.inputs)
        axes = (), ("n", *pixels), ("c",), ("k",)
        return self._contraction(sizes, axes, a, b, ("n", "c", *pixels))
