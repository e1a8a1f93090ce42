"""Dgrad: the input gradient of a convolution, which is also the transposed convolution."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, product
from math import prod
from typing import Any, Self

from convkern.cpu.epilogue import CpuEpilogue
from convkern.cpu.tiling import Array
from convkern.ir.algorithm import KernelFamily
from convkern.ir.contraction import Bound, Contraction, Linear, Operand
from convkern.ir.dim import Dim, dynamic
from convkern.ir.problem import SizeClass
from convkern.ir.tensor import Tensor
from convkern.kernels import in_parts
from convkern.kernels.direct import conv, staged_conv
from convkern.kernels.gather import family as gather
from convkern.kernels.winograd import family as winograd
from convkern.ops.conv import cpu
from convkern.ops.conv.phases import Interleaving, Phase, Residues, gaps, meets_every_pixel, phases
from convkern.ops.conv.problem import ConvProblem, axes_named, windowed
from convkern.ops.peer_epilogue import followed_by

FEW_CHANNELS, FEW_HALF_CHANNELS = 16, 128
"""Below this many channels, the pixels of a part's place join them in N, to fill a tile."""
WIDEST = 64
"""The longest N that is worth making of a few channels."""


@dataclass(frozen=True)
class Dgrad(ConvProblem):
    """Computes `x`, where `y` is the gradient of the result. With a stride, that takes parts."""

    part: tuple[Phase, ...] | None = None
    """The phase along each axis whose pixels alone are wanted; or none, for all pixels with
    an empty K, which the other parts then overwrite."""
    gap: tuple[Residues, ...] = ()
    """Narrows that empty part to some pixels that no other has, as a reduction counts each once."""
    conjugates: bool = False
    """Whether the filters are complex and count as their conjugates: a gradient's do, and a
    transposed convolution's do not."""

    kind = "inputgradient"
    result_field = "x"

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.y, self.w

    @property
    def conjugated(self) -> Tensor | None:
        return self.w if self.conjugates else None

    @property
    def flops(self) -> int:
        return super().flops if self.part is None else self.implicit_gemm.flops

    @cached_property
    def parts(self) -> tuple[Self, ...]:
        if self.part is not None:
            return (self,)
        windows = self._windows_of_phases
        found = [*product(*map(phases, self.x.dims[2:], *windows, self.padding))]
        blank = [] if found and all(map(meets_every_pixel, *windows)) else [replace(self, part=())]
        if blank and found and self.epilogue.channels:
            axes = zip(self.x.shape[2:], *windows, map(int, self.padding), strict=True)
            blank = [replace(self, part=(), gap=gap) for gap in gaps([*axes])]
        return *blank, *(replace(self, part=part) for part in found)

    @cached_property
    def implicit_gemm(self) -> Contraction:
        """The GEMM of a part, or else of the first part."""
        if self.gap:
            return self._in_the_gap()
        if not (part := self.part):
            return self.parts[0].implicit_gemm if part is None else self._blank()
        few = self._sizes["c"] < (FEW_HALF_CHANNELS if self.dtype.is_half else FEW_CHANNELS)
        return self._cropped(self._gemm(part, [few] * self.rank))

    @cached_property
    def whole_gemms(self) -> Mapping[tuple[int, ...], Contraction]:
        """All phases at once. N has those of every axis first, and then of ever fewer axes.

        Few channels can fill more of N if a place has the pixels of several strides.
        """
        _, strides, dilations = windows = self._windows_of_phases
        axes = [*zip(self.x.dims[2:], *windows, self.padding, strict=True)]
        if self.part is not None or any(s > 1 < d for s, d in zip(strides, dilations, strict=True)):
            return super().whole_gemms if len(self.parts) == 1 else {}
        gemms, found = {}, [(*[1] * i, *strides[i:]) for i in range(self.rank + 1)]
        for times in (2, 4):
            down, across = (times, times) if self.x.shape[-2] > 1 else (1, times**2)
            wider = (*strides[:-2], down * strides[-2], across * strides[-1])
            found += [wider] * (prod(wider) * self._sizes["c"] <= WIDEST and {*dilations} == {1})
        found += [(2, *strides[1:])] * self._pairs_planes(prod(strides) * self.w.shape[1])
        for in_n in found:
            part = [Interleaving(*axis, n) for axis, n in zip(axes, in_n, strict=True)]
            c = self._gemm(part, [n > 1 for n in in_n])
            taps = map(Interleaving.tap, part, self._taps, axes_named("lij", self.rank))
            b = replace(c.b, bounds=tuple(map(Bound, taps, self.w.shape[2:], self.w.strides[2:])))
            c = self._cropped(replace(c, b=b))
            gemms[in_n if max(in_n) > 1 else ()] = replace(c, b=c.without_idle_bounds(c.b))
        return gemms

    def _families(self) -> Sequence[KernelFamily]:
        families = super()._families()
        if len(self.parts) == 1:
            return families
        whole = [winograd.FAMILY] + [gather.FAMILY] * bool(self.whole_gemms and self.parts[0].part)
        by_phase = in_parts.families(in_parts.StridedDgrad, [f for f in families if f not in whole])
        return staged_conv.FAMILY, conv.FAMILY, gather.FAMILY, *by_phase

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
        w = arrays[1].conj() if self.conjugates else arrays[1]
        cpu.dgrad(arrays[0], w, parts, self.groups, output)

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        return followed_by(self._cudnn.dgrad(*operands[:2]), self, operands[2:], scalars)

    @property
    def _windows_of_phases(self) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
        """The taps, strides and dilations. Where one window covers the image, a stride of the
        whole filter skips all padding."""
        shapes = (tensor.shape[2:] for tensor in (self.x, self.w, self.y))
        strides = [
            taps if outputs == 1 == each.dilation and size + each.padding <= taps else each.stride
            for size, taps, outputs, each in zip(*shapes, self._sliding, strict=True)
        ]
        return self.w.shape[2:], strides, self.dilation

    def _in_the_gap(self) -> Contraction:
        names = [(f"{axis} place", f"{axis} remainder", f"{axis} skew") for axis in self._outputs]
        sizes: dict[str, Dim] = dict(n=self.x.shape[0], c=self.x.shape[1], k=0)
        for side, axes in zip(self.gap, names, strict=True):
            sizes |= zip(axes, side.counts, strict=True)
        pixels = [side.pixel(*axes) for side, axes in zip(self.gap, names, strict=True)]
        a, b = (Operand(tensor.name, tensor.dtype, Linear({})) for tensor in self.inputs)
        groups = (), ("n", *chain(*names)), ("c",), ("k",)
        c = self._contraction(sizes, groups, a, b, ("n", "c", *pixels))
        return replace(c, out=replace(c.out, bounds=(*map(Bound, pixels, self.x.shape[2:]),)))

    def _gemm(self, part: Sequence[Phase | Interleaving], in_n: Sequence[bool]) -> Contraction:
        """M is the places, and N a group's channels with the remainders of the axes `in_n`."""
        places, taps, remainders = self._outputs, self._taps, axes_named("lij", self.rank)
        channel, filter_, sizes = self._in_group("c"), self._in_group("k"), self._sizes
        for phase, place, remainder, tap in zip(part, places, remainders, taps, strict=True):
            sizes |= {place: phase.places, remainder: phase.remainders, tap: phase.taps}
        outputs = (each.output(*axes) for each, *axes in zip(part, places, taps, strict=True))
        weights = (each.tap(*axes) for each, *axes in zip(part, taps, remainders, strict=True))
        pixels = [each.pixel(*axes) for each, *axes in zip(part, places, remainders, strict=True)]
        a, b = windowed(self.y, filter_, *outputs), Operand.of(self.w, (filter_, "c", *weights))
        inner = (*compress(remainders, in_n),)
        outer = (axis for axis in remainders if axis not in inner)
        n_axes = (*inner, "c") if self.x.strides[1] == 1 else ("c", *inner)
        axes = ("g", *outer), ("n", *places), n_axes, (*taps, "k")
        c = self._contraction(sizes, axes, a, b, ("n", channel, *pixels))
        # With one remainder, each place has its pixel within the image.
        edges = zip(pixels, part, strict=True)
        bounds = tuple(Bound(at, phase.size) for at, phase in edges if phase.remainders > 1)
        return replace(c, out=replace(c.out, bounds=bounds), phases=remainders)
