"""A matrix product by its sizes alone."""

from dataclasses import dataclass

from convkern.layers.layer import ArrayMaker, LayerCall
from convkern.ops.matmul.functions import matmul, sgemm
from convkern.runtime.libraries import Shape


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
