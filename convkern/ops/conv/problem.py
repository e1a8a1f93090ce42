"""Fprop, wgrad and the bias gradient of a convolution of any rank, as implicit GEMMs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from operator import methodcaller
from typing import Any, Literal, Self

from convkern.cpu.epilogue import CpuEpilogue
from convkern.cpu.tiling import Array
from convkern.ir.algorithm import KernelFamily
from convkern.ir.contraction import ONES, Axes, Bound, Contraction, Linear, Operand
from convkern.ir.dim import Dim, dynamic
from convkern.ir.epilogue import Epilogue
from convkern.ir.problem import Blockings, GemmProblem, Pairing, SizeClass
from convkern.ir.tensor import Tensor
from convkern.kernels import in_parts, in_slices, reduce
from convkern.kernels.banded import conv as banded_conv
from convkern.kernels.banded import wgrad as banded_wgrad
from convkern.kernels.check.gemm import gemm_checks
from convkern.kernels.complex import family as complex_family
from convkern.kernels.direct import conv, staged_conv, staged_wgrad, wgrad
from convkern.kernels.gather import family as gather
from convkern.kernels.gemm import simt, sm80_mma, sm90_wgmma
from convkern.kernels.stencil import conv as stencil
from convkern.kernels.winograd import family as winograd
from convkern.ops.conv import cpu
from convkern.ops.conv.peer import Cudnn
from convkern.ops.peer_epilogue import followed_by

Indices = tuple[Linear | str, ...]

_GEMMS = sm90_wgmma.FAMILY, gather.FAMILY, sm80_mma.FAMILY, simt.FAMILY
NARROW_N = 32
"""Up to this N, tensor cores run at half their rate or less."""
WORTH_A_LAUNCH = 1 << 30
"""The operations that take about as long as a further launch."""


def axes_named(letters: str, rank: int) -> Axes:
    """The innermost spatial axes get cuDNN's letters, and any further ones numbers."""
    return (*(f"{letters[0]}{i}" for i in range(rank)), *letters)[-rank:]


@dataclass(frozen=True)
class ConvProblem(GemmProblem):
    """Three tensors that a convolution ties together, of which a problem computes one:

        y[n, k, *outputs] = sum of x[n, c, *pixels] * w[k, c, *taps] over the channels of k's group
        pixel = output * stride + tap * dilation - padding, along each spatial axis

    The axes are in this order whatever the caller's layout; the strides tell the memory order.
    """

    x: Tensor
    w: Tensor
    y: Tensor
    stride: tuple[int, ...] = field(metadata={"usual": 1})
    padding: tuple[Dim, ...] = field(metadata={"usual": 0})
    """The padding before each axis. The shape of `y` implies what comes after."""
    dilation: tuple[int, ...] = field(metadata={"usual": 1})
    groups: int = 1
    epilogue: Epilogue = field(default_factory=Epilogue)

    peer_name = "cuDNN"
    checks = gemm_checks

    @property
    def rank(self) -> int:
        return len(self.stride)

    @property
    def flops(self) -> int:
        return self.dtype.multiply_add_flops * self.y.size * prod(self.w.shape[1:])

    @property
    def blockings(self) -> Blockings:
        return {self.w: {self.x: Pairing(1, 1), self.y: Pairing(1, 0)}}

    @property
    def moved_bytes(self) -> int:
        """A stride may step over pixels of an `x` that is read."""
        axes = zip(*(tensor.shape[2:] for tensor in (self.x, self.w, self.y)), strict=True)
        read = prod(min(taps * outputs / max(size, 1), 1) for size, taps, outputs in axes)
        skipped = round((1 - read) * self.x.stored_bytes) if self.x in self.inputs else 0
        return super().moved_bytes - skipped

    def families(self) -> Sequence[KernelFamily]:
        """A long signal or a volume may take much of the device's memory, so is never copied."""
        if self.dtype.is_complex:
            return complex_family.families(self)
        is_signal = all(tensor.shape[2] == 1 for tensor in (self.x, self.w, self.y))
        return (
            in_slices.families(self._families()) if is_signal or self.rank > 2 else self._families()
        )

    def _families(self) -> Sequence[KernelFamily]:
        few_filters = banded_conv.FAMILY, stencil.FAMILY, staged_conv.FAMILY, conv.FAMILY
        return *few_filters, *_GEMMS, winograd.FAMILY

    def size_classes(self) -> Iterator[SizeClass[Self]]:
        """The layer at any batch and image size. An axis that it does not use stays static."""
        if self.epilogue.channels:
            return  # The bits of a reduction depend on the tiles.
        images, last = self.inputs[0], self.rank + 1
        channels_last = images.strides[1] == 1 and images.strides[last] != 1
        tensors, spatial = (self.x, self.w, self.y), range(2, last + 1)
        axes = 0, *(i for i in spatial if max(tensor.shape[i] for tensor in tensors) > 1)
        vary = methodcaller("with_dynamic", axes, (1, last) if channels_last else (last,))
        # "same" pads a strided layer by an amount that depends on the image's size.
        padding = tuple(
            dynamic(pad) if stride > 1 and taps > 1 else pad
            for pad, stride, taps in zip(self.padding, self.stride, self.w.shape[2:], strict=True)
        )
        epilogue = self.epilogue.with_tensors(vary)
        key = self.kind, self.dtype, self.w, self.stride, self.dilation, self.groups, channels_last
        twin = replace(self, x=vary(self.x), y=vary(self.y), padding=padding, epilogue=epilogue)
        yield SizeClass((key, epilogue.kind), twin)

    @property
    def _outputs(self) -> Axes:
        return axes_named("zpq", self.rank)

    @property
    def _taps(self) -> Axes:
        return axes_named("trs", self.rank)

    @property
    def _sizes(self) -> dict[str, Dim]:
        (n, _, *outputs), (filters, channels, *taps) = self.y.dims, self.w.shape
        names = "g", "n", *self._outputs, "k", "c", *self._taps
        sizes = self.groups, n, *outputs, filters // self.groups, channels, *taps
        return dict(zip(names, sizes, strict=True))

    @property
    def _sliding(self) -> list[cpu.Sliding]:
        return [*map(cpu.Sliding, self.stride, self.dilation, map(int, self.padding))]

    @property
    def _cudnn(self) -> Cudnn:
        return Cudnn((self.x, self.w, self.y), self._sliding, self.groups)

    def _pairs_planes(self, columns: int) -> bool:
        """Whether two neighbouring planes, with so many results at a pixel, should share a row.

        That takes one more tap along the depth, and half as many rows.
        """
        slides = self.rank > 2 and self.stride[0] == self.dilation[0] == 1 and self.w.shape[2] > 2
        return slides and columns <= NARROW_N and self.result.shape[2] > 1

    def _in_group(self, axis: str) -> Linear:
        """The index of a group's channel "c", or filter "k", among those of all groups."""
        return Linear({"g": self._sizes[axis], axis: 1})

    def _windows(self) -> Operand:
        """`x` as each output's window sees it."""
        axes = zip(self._outputs, self._taps, self.stride, self.dilation, self.padding, strict=True)
        pixels = (Linear({p: step, r: gap}, -pad) for p, r, step, gap, pad in axes)
        return windowed(self.x, self._in_group("c"), *pixels)

    def _contraction(
        self, sizes: dict[str, Dim], axes: tuple[Axes, ...], a: Operand, b: Operand, at: Indices
    ) -> Contraction:
        """The GEMM over the batch, M, N and K in `axes`, with the result at `out[at]`."""
        (batch, m, n, k), epilogue = axes, self.epilogue
        out, *further = (Operand.of(tensor, at) for tensor in (self.result, *epilogue.indexed))
        return Contraction(
            sizes, batch, m, n, k, a, b, out, self.accumulator, epilogue, (*further,)
        )

    def _cropped(self, c: Contraction) -> Contraction:
        """Without the taps that meet only padding, and the phases that have no pixel."""
        for axis in self._taps:
            c = c.cropped(axis, c.a.bounds)
        for axis in c.phases:
            c = c.cropped(axis, c.out.bounds)
        return c

    def _blank(self) -> Contraction:
        """All of the output with an empty K, for other parts to overwrite."""
        rest = axes_named("dhw", self.rank)
        sizes = dict(zip(("n", "c", *rest), self.result.dims, strict=True), k=0)
        a, b = (Operand(tensor.name, tensor.dtype, Linear({})) for tensor in self.inputs)
        axes = (), ("n", *rest), ("c",), ("k",)
        return self._contraction(sizes, axes, a, b, ("n", "c", *rest))


def windowed(images: Tensor, channel: Linear, *pixels: Linear) -> Operand:
    """`images[n, channel, *pixels]`, with zeros all round."""
    bounds = map(Bound, pixels, images.dims[2:], images.dim_strides[2:])
    return replace(Operand.of(images, ("n", channel, *pixels)), bounds=tuple(bounds))


@dataclass(frozen=True)
class Fprop(ConvProblem):
    """Computes `y`."""

    kind = "convolution"
    result_field = "y"

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.x, self.w

    @cached_property
    def implicit_gemm(self) -> Contraction:
        """M is the pixels, N a group's filters, and K their taps and channels."""
        axes = ("g",), ("n", *self._outputs), ("k",), (*self._taps, "c")
        filters = Operand.of(self.w, (self._in_group("k"), "c", *self._taps))
        at: Indices = "n", self._in_group("k"), *self._outputs
        return self._cropped(self._contraction(self._sizes, axes, self._windows(), filters, at))

    @cached_property
    def whole_gemms(self) -> Mapping[tuple[int, ...], Contraction]:
        c = self.implicit_gemm
        return (
            {(): c, (2, 1, 1): _planes_in_pairs(c)} if self._pairs_planes(c.fixed("k")) else {(): c}
        )

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        output = CpuEpilogue.of(self, arrays, scalars)
        cpu.fprop(arrays[0], arrays[1], self._sliding, self.groups, output)

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        return followed_by(self._cudnn.fprop(*operands[:2]), self, operands[2:], scalars)


def _planes_in_pairs(c: Contraction) -> Contraction:
    """An fprop with two planes in N, of which the second meets each pixel one tap earlier."""
    c, taps = c.split("z", "pairs", 2, cuts_a=False), c.sizes["t"]

    def by_pairs(form: Linear) -> Linear:
        return replace(form, steps={axis: n for axis, n in form.steps.items() if axis != "z"})

    offset, step = c.b.offset, c.b.offset["t"]
    return replace(
        c,
        sizes={**c.sizes, "t": taps + 1},
        m_axes=("n", "pairs", "p", "q"),
        n_axes=("z", "k") if c.out.offset["k"] == 1 else ("k", "z"),
        a=c.a.with_forms(by_pairs),
        b=replace(
            c.b,
            offset=replace(offset, steps={**offset.steps, "z": -step}),
            bounds=(Bound(Linear({"t": 1, "z": -1}), taps, step),),
        ),
        phases=("z",),
    )


@dataclass(frozen=True)
class Wgrad(ConvProblem):
    """Computes `w`, where `y` is the gradient of the result."""

    part: Literal["blank", "cropped"] | None = None
    """All weights with an empty K, or only those whose taps ever meet the image."""

    kind = "weightgradient"
    result_field = "w"

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.x, self.y

    @property
    def conjugated(self) -> Tensor:
        return self.x

    @cached_property
    def implicit_gemm(self) -> Contraction:
        """M is the taps and channels, N a group's filters, and K the pixels."""
        if self.part == "blank":
            return self._blank()
        axes = ("g",), (*self._taps, "c"), ("k",), ("n", *self._outputs)
        gradient = Operand.of(self.y, ("n", self._in_group("k"), *self._outputs))
        at: Indices = self._in_group("k"), "c", *self._taps
        c = self._contraction(self._sizes, axes, self._windows(), gradient, at)
        return replace(self._cropped(c) if self.part else c, is_wgrad=True)

    @property
    def flops(self) -> int:
        return self.implicit_gemm.flops if self.part else super().flops

    @cached_property
    def parts(self) -> tuple[Self, ...]:
        if self.part or self.flops < WORTH_A_LAUNCH:
            return (self,)
        blank, cropped = replace(self, part="blank"), replace(self, part="cropped")
        return (blank, cropped) if self.flops - cropped.flops >= WORTH_A_LAUNCH else (self,)

    def _families(self) -> Sequence[KernelFamily]:
        families = banded_wgrad.FAMILY, staged_wgrad.FAMILY, wgrad.FAMILY, *_GEMMS
        is_whole = len(self.parts) == 1
        return families if is_whole else in_parts.families(in_parts.CroppedWgrad, families)

    def with_wide_output(self) -> Self:
        return replace(self, w=self.w.widened(), epilogue=Epilogue(rounding=self.w.dtype))

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        output = CpuEpilogue.of(self, arrays, scalars)
        cpu.wgrad(arrays[0], arrays[1], self._sliding, self.groups, output)

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        return self._cudnn.wgrad(*operands)


@dataclass(frozen=True)
class BiasGrad(GemmProblem):
    """`out[k] = sum of y[n, k, *outputs]`."""

    y: Tensor
    out: Tensor

    kind = "biasgradient"
    result_field = "out"
    checks = gemm_checks

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.y,)

    @property
    def flops(self) -> int:
        return self.y.size * (1 + self.dtype.is_complex)

    @cached_property
    def implicit_gemm(self) -> Contraction:
        """A product with a column of ones. Its values are those of the type of `y`.

        It is real, as the two parts of a complex channel are two rows.
        """
        y, out, outputs = self.y, self.out, axes_named("zpq", self.y.ndim - 2)
        rows: Axes = ("k",)
        if self.dtype.is_complex:
            y, out, rows = y.as_real(), out.as_real(), ("k", "part")
        axes = "n", "k", *outputs, *rows[1:]
        sizes = dict(zip(axes, y.dims, strict=True))
        operands = Operand.of(y, axes), Operand(ONES, y.dtype, Linear({})), Operand.of(out, rows)
        epilogue = Epilogue(rounding=None if self.out.dtype is self.dtype else self.dtype)
        return Contraction(
            sizes, (), rows, (), ("n", *outputs), *operands, y.dtype.accumulator, epilogue
        )

    def families(self) -> Sequence[KernelFamily]:
        return (reduce.FAMILY,)

    def size_classes(self) -> Iterator[SizeClass[Self]]:
        """The same channels at any batch and image size."""
        nearest = [axis for axis in (self.y.ndim - 1, 1) if self.y.strides[axis] == 1][:1]
        y = self.y.with_dynamic((0, *range(2, self.y.ndim)), nearest)
        yield SizeClass((self.kind, self.dtype, self.out, *nearest), replace(self, y=y))

    def with_wide_output(self) -> Self:
        return replace(self, out=self.out.widened())

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        cpu.bias_grad(arrays[0], CpuEpilogue.of(self, arrays, scalars))

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        return partial(operands[0].sum, (0, *range(2, self.y.ndim)))
