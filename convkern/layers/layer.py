"""A convolution or a matrix product by its sizes alone. The fields are a layer file's columns."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from convkern.ops.arguments import choice
from convkern.ops.convolution import conv2d
from convkern.ops.layouts import LAYOUTS_2D
from convkern.ops.product import matmul, sgemm
from convkern.ops.windows import Window
from convkern.runtime.libraries import Array

Shape = tuple[int, ...]

ArrayMaker = Callable[[Shape, str], Array]
"""Makes an array from a shape and the name of a dtype, as `numpy.ones` does."""


class LayerCall(NamedTuple):
    """`function(*arrays, **keywords)` computes a layer; `convkern.plan` takes the same three."""

    function: Callable[..., Array]
    arrays: tuple[Array, ...]
    keywords: dict[str, Any]

    def run(self) -> Array:
        return self.function(*self.arrays, **self.keywords)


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
        """Of the images, the filters and the result, in NCHW order."""
        p, q = (window.outputs for window in self._windows())
        return (
            (self.n, self.c, self.h, self.w),
            (self.k, self.c // self.groups, self.r, self.s),
            (self.n, self.k, p, q),
        )

    @property
    def flops(self) -> int:
        """Those of the direct algorithm."""
        _, filters, result = self.shapes
        return 2 * prod(result) * prod(filters[1:])

    def call(
        self,
        make_array: ArrayMaker,
        *,
        dtype: str = "float32",
        layout: str = "NCHW",
        precision: str | None = None,
    ) -> LayerCall:
        """`conv2d` on new images and filters, whose axes are in the order of `layout`."""
        axes = ["NCHW".index(axis) for axis in choice("layout", layout, LAYOUTS_2D)]
        x, w = (make_array(tuple(shape[i] for i in axes), dtype) for shape in self.shapes[:2])
        keywords = {
            "stride": self.stride,
            "padding": self.pad,
            "dilation": self.dilation,
            "groups": self.groups,
            "layout": layout,
            "precision": precision,
        }
        return LayerCall(conv2d, (x, w), keywords)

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
        """Of the two matrices as they are stored, and of the result."""
        return (
            (self.k, self.m) if self.trans_a else (self.m, self.k),
            (self.n, self.k) if self.trans_b else (self.k, self.n),
            (self.m, self.n),
        )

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
    ) -> LayerCall:
        """`sgemm` on new float32 matrices, or `matmul` for other types. `layout` has no effect."""
        a, b = (make_array(shape, dtype) for shape in self.shapes[:2])
        if dtype == "float32":
            keywords = {"trans_a": self.trans_a, "trans_b": self.trans_b, "precision": precision}
            return LayerCall(sgemm, (a, b), keywords)
        views = a.T if self.trans_a else a, b.T if self.trans_b else b
        return LayerCall(matmul, views, {"precision": precision})


Layer = ConvLayer | GemmLayer
