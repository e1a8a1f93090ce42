"""A convolution or a matrix product by its sizes alone. The fields are a layer file's columns."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from convkern.ops.arguments import choice
from convkern.ops.call import Call
from convkern.ops.conv.functions import conv2d, conv2d_grad_input, conv2d_grad_weight
from convkern.ops.conv.layouts import layouts_of
from convkern.ops.conv.windows import Window
from convkern.ops.matmul.functions import matmul, sgemm
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array, Shape

ArrayMaker = Callable[[Shape, str], Array]
"""What makes an array from a shape and the name of a dtype, as `numpy.ones` does."""

DIRECTIONS = ("forward", "grad-input", "grad-weight")
"""The command line's names for fprop, dgrad and wgrad."""


class LayerCall(NamedTuple):
    """`function(*arguments, **keywords)` computes a layer; `convkern.plan` takes the same three."""

    function: Callable[..., Array]
    arguments: tuple[Array | Shape, ...]
    keywords: dict[str, Any]

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The arguments, but for the shape that a gradient takes."""
        return tuple(each for each in self.arguments if not isinstance(each, tuple))

    def on(self, *arrays: Array) -> "LayerCall":
        """The same call on other arrays."""
        others = iter(arrays)
        arguments = (each if isinstance(each, tuple) else next(others) for each in self.arguments)
        return self._replace(arguments=tuple(arguments))

    def prepared(self) -> Call:
        return call_of(self.function, *self.arguments, **self.keywords)

    def run(self) -> Array:
        return self.function(*self.arguments, **self.keywords)


def placeholder(shape: Shape, dtype: str) -> Array:
    """An array to plan with. It has no memory, and must never be read."""
    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  It teaches NumPy the name.
    itemsize = np.dtype(dtype).itemsize
    if prod(shape) * itemsize >= 2**63:
        raise MemoryError(f"an array of shape {shape} is larger than any memory")
    strides = [itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]
    array = np.lib.stride_tricks.as_strided(np.empty(64, f"u{itemsize}"), shape, strides)
    return array.view(dtype)


@dataclass(frozen=True, kw_only=True)
class ConvLayer:
    """`n` images of `c` channels and `h` by `w` pixels, under `k` filters of `r` by `s` taps."""

    suite: str = ""
    name: str = ""
    n: int
    c: int
    h: int
    w: int
    k: int
    r: int
    s: int
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    groups: int = 1

    def __post_init__(self) -> None:
        if self.c % self.groups or self.k % self.groups:
            raise ValueError(f"groups={self.groups} must divide both c={self.c} and k={self.k}")
        if any(window.span > window.padded_size for window in self._windows()):
            raise ValueError(
                f"a {self.r}x{self.s} filter at dilation={self.dilation} is larger than "
                f"a {self.h}x{self.w} image with pad={self.pad}"
            )

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """The shapes of the images, the filters and the result, in NCHW order."""
        p, q = (window.outputs for window in self._windows())
        return (
            (self.n, self.c, self.h, self.w),
            (self.k, self.c // self.groups, self.r, self.s),
            (self.n, self.k, p, q),
        )

    def shapes_in(self, layout: str) -> list[Shape]:
        axes = ["NCHW".index(axis) for axis in choice("layout", layout, layouts_of(2))]
        return [tuple(shape[i] for i in axes) for shape in self.shapes]

    @property
    def flops(self) -> int:
        """The operations of the direct algorithm."""
        _, filters, result = self.shapes
        return 2 * prod(result) * prod(filters[1:])

    def call(
        self,
        make_array: ArrayMaker,
        *,
        dtype: str = "float32",
        layout: str = "NCHW",
        precision: str | None = None,
        direction: str = "forward",
    ) -> LayerCall:
        """`conv2d` or a gradient of it, on new arrays whose axes are in the order of `layout`."""
        x, w, y = self.shapes_in(layout)
        keywords = {
            "stride": self.stride,
            "padding": self.pad,
            "dilation": self.dilation,
            "groups": self.groups,
            "layout": layout,
            "precision": precision,
        }
        if choice("direction", direction, DIRECTIONS) == "forward":
            return LayerCall(conv2d, (make_array(x, dtype), make_array(w, dtype)), keywords)
        dy = make_array(y, dtype)
        if direction == "grad-input":
            return LayerCall(conv2d_grad_input, (x, make_array(w, dtype), dy), keywords)
        return LayerCall(conv2d_grad_weight, (make_array(x, dtype), w, dy), keywords)

    def _windows(self) -> list[Window]:
        return [
            Window(size, taps, self.stride, self.dilation, (self.pad, self.pad))
            for size, taps in ((self.h, self.r), (self.w, self.s))
        ]


@dataclass(frozen=True, kw_only=True)
class GemmLayer:
    """An `m` by `k` matrix times a `k` by `n` one. Either may be stored as its transpose."""

    suite: str = ""
    name: str = ""
    m: int
    n: int
    k: int
    trans_a: bool = False
    trans_b: bool = False

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """The shapes of the two matrices as they are stored, and of the result."""
        return (
            (self.k, self.m) if self.trans_a else (self.m, self.k),
            (self.n, self.k) if self.trans_b else (self.k, self.n),
            (self.m, self.n),
        )

    def shapes_in(self, layout: str) -> list[Shape]:
        return [*self.shapes]

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def call(
        self,
        make_array: ArrayMaker,
        *,
        dtype: str = "float32",
        layout: str = "NCHW",
        precision: str | None = None,
        direction: str = "forward",
    ) -> LayerCall:
        """`sgemm` on new float32 matrices, or `matmul` for other types. `layout` has no effect."""
        if direction != "forward":
            raise ValueError(f"a matrix product has only the direction forward, got {direction!r}")
        a, b = (make_array(shape, dtype) for shape in self.shapes[:2])
        if dtype == "float32":
            keywords = {"trans_a": self.trans_a, "trans_b": self.trans_b, "precision": precision}
            return LayerCall(sgemm, (a, b), keywords)
        views = a.T if self.trans_a else a, b.T if self.trans_b else b
        return LayerCall(matmul, views, {"precision": precision})


Layer = ConvLayer | GemmLayer
