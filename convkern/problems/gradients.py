"""The gradients of a convolution. In each, `y` stands for the gradient of the result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from convkern.problems.contraction import ONES, Bound, Contraction, Linear, Operand
from convkern.problems.convolution import Convolutional, windowed
from convkern.problems.dtypes import DType
from convkern.problems.epilogue import Epilogue
from convkern.problems.family import Family
from convkern.problems.phases import Phase, meets_every_pixel, phases
from convkern.problems.sizes import RunTime
from convkern.problems.tensor import Tensor

FEW_CHANNELS = {2: 128, 4: 16, 8: 16}
"""By the bytes of an element: below this many, the pixels of a place join the channels as columns,
to fill a tile. That rules out the split of float32, whose guard needs a pixel in each row."""


@dataclass(frozen=True)
class InputGradient(Convolutional):
    """Computes `x`, as a transposed convolution does too. With a stride, that takes parts."""

    part: tuple[Phase, ...] | None = None
    """The phases down and across whose pixels alone are wanted; or none, for all pixels with
    empty sums, which the other parts then overwrite."""

    @property
    def inputs(self) -> tuple[Tensor, Tensor]:
        return self.y, self.w

    @property
    def out(self) -> Tensor:
        return self.x

    @property
    def flops(self) -> int:
        c = self.statement
        return super().flops if self.part is None else 2 * c.count((*c.sizes,))

    @cached_property
    def parts(self) -> "tuple[InputGradient, ...]":
        """To be computed in this order."""
        # Where one window covers the image, a stride of the whole filter skips all padding.
        strides = [
            taps if outputs == 1 == dilation and size + before <= taps else stride
            for size, taps, outputs, stride, dilation, before in zip(
                *(tensor.shape[2:] for tensor in (self.x, self.w, self.y)),
                self.stride,
                self.dilation,
                self.padding,
                strict=True,
            )
        ]
        windows = self.w.shape[2:], strides, self.dilation
        found = [*product(*map(phases, self.x.shape[2:], *windows, self.padding))]
        blank = [] if found and all(map(meets_every_pixel, *windows)) else [()]
        return tuple(replace(self, part=part) for part in (*blank, *found))

    @cached_property
    def statement(self) -> Contraction:
        """Of a part, or else of the first. Places are rows, and a group's channels columns."""
        if self.part is None:
            return self.parts[0].statement
        if not self.part:
            return self._blank()
        down, across = self.part
        channel, filter_, sizes = self._in_group("c"), self._in_group("k"), self._sizes
        sizes |= dict(p=down.places, i=down.remainders, r=down.taps)
        sizes |= dict(q=across.places, j=across.remainders, s=across.taps)
        a = windowed(self.y, ("n", filter_, down.output("p", "r"), across.output("q", "s")))
        b = Operand.of(self.w, (filter_, "c", down.tap("r", "i"), across.tap("s", "j")))
        pixel = down.pixel("p", "i"), across.pixel("q", "j")
        few = sizes["c"] < FEW_CHANNELS[self.dtype.itemsize]
        batch, columns = ("g", "ijc") if few else ("gij", "c")
        axes = (*batch,), ("n", "p", "q"), (*columns,), ("r", "s", "k")
        c = self._contraction(sizes, axes, a, b, ("n", channel, *pixel))
        # With one remainder, each place has its pixel within the image.
        edges = zip(pixel, self.part, strict=True)
        bounds = tuple(Bound(at, phase.size) for at, phase in edges if phase.remainders > 1)
        return replace(c, out=replace(c.out, bounds=bounds))

    def families(self) -> Iterator[Family["InputGradient"]]:
        for family in super().families():
            part = self.part and tuple(
                replace(phase, size=size, padding=padding)
                for phase, size, padding in zip(
                    self.part, family.shared.x.shape[2:], family.shared.padding, strict=True
                )
            )
            yield replace(family, shared=replace(family.shared, part=part))

    def with_any_taps(self) -> "InputGradient":
        """A part with its taps left to run time too, so that it shares kernels with the others."""
        part = self.part and tuple(
            replace(phase, first=RunTime(phase.first), taps=RunTime(phase.taps))
            for phase in self.part
        )
        return replace(self, part=part)

    def _blank(self) -> Contraction:
        n, c, h, w = self.x.shape
        a, b = (Operand(tensor.name, tensor.dtype, Linear({})) for tensor in self.inputs)
        axes = (), ("n", "h", "w"), ("c",), ("k",)
        return self._contraction(dict(n=n, c=c, h=h, w=w, k=0), axes, a, b, ("n", "c", "h", "w"))


@dataclass(frozen=True)
class WeightGradient(Convolutional):
    """Computes `w`."""

    @property
    def inputs(self) -> tuple[Tensor, Tensor]:
        return self.x, self.y

    @property
    def out(self) -> Tensor:
        return self.w

    @cached_property
    def statement(self) -> Contraction:
        """Taps as rows, and a group's filters as columns."""
        axes, filter_ = (("g",), ("r", "s", "c"), ("k",), ("n", "p", "q")), self._in_group("k")
        gradient = Operand.of(self.y, ("n", filter_, "p", "q"))
        at = filter_, "c", "r", "s"
        c = self._contraction(self._sizes, axes, self._windows(), gradient, at)
        return replace(c, sums_pixels=True)


@dataclass(frozen=True)
class BiasGradient:
    """`out[k] = sum of y[n, k, p, q]`."""

    y: Tensor
    out: Tensor

    @property
    def dtype(self) -> DType:
        return self.y.dtype

    @property
    def inputs(self) -> tuple[Tensor]:
        return (self.y,)

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue()

    @property
    def flops(self) -> int:
        return self.y.size

    @cached_property
    def statement(self) -> Contraction:
        """A product with a column of ones."""
        sizes = dict(zip("nkpq", self.y.shape, strict=True))
        a, b = Operand.of(self.y, "nkpq"), Operand(ONES, self.dtype, Linear({}))
        return Contraction(sizes, (), ("k",), (), ("n", "p", "q"), a, b, Operand.of(self.out, "k"))

    @property
    def contraction(self) -> Contraction:
        return self.statement

    def families(self) -> Iterator[Family["BiasGradient"]]:
        """The same channels at any batch and image size."""
        nearest = [axis for axis in (3, 1) if self.y.strides[axis] == 1][:1]
        shared = replace(self, y=self.y.varying((0, 2, 3), nearest))
        yield Family((BiasGradient, self.out, *nearest), shared)
