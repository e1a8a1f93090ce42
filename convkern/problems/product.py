"""The batched matrix product."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from convkern.problems.contraction import Contraction, Operand
from convkern.problems.dtypes import DType
from convkern.problems.epilogue import Epilogue
from convkern.problems.family import Family
from convkern.problems.tensor import Tensor


@dataclass(frozen=True)
class Product:
    """`out[..., m, n] = sum of a[..., m, k] * b[..., k, n]`. All three have the same batch axes."""

    a: Tensor
    b: Tensor
    out: Tensor
    epilogue: Epilogue = field(default_factory=Epilogue)

    @property
    def dtype(self) -> DType:
        return self.a.dtype

    @property
    def inputs(self) -> tuple[Tensor, Tensor]:
        return self.a, self.b

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.a.shape[-1]

    @cached_property
    def contraction(self) -> Contraction:
        return self.statement.simplified()

    @cached_property
    def statement(self) -> Contraction:
        axes = [f"batch{i}" for i in range(self.out.ndim - 2)]
        sizes = dict(zip((*axes, "m", "n"), self.out.shape, strict=True), k=self.a.shape[-1])
        a, b = Operand.of(self.a, (*axes, "m", "k")), Operand.of(self.b, (*axes, "k", "n"))
        addend = self.epilogue.addend
        # A batch axis along which one matrix repeats is more rows or columns for the other.
        rows = tuple(axis for axis in axes if not b.offset[axis])
        columns = tuple(axis for axis in axes if b.offset[axis] and not a.offset[axis])
        return Contraction(
            sizes,
            batch=tuple(axis for axis in axes if axis not in rows + columns),
            rows=(*rows, "m"),
            columns=(*columns, "n"),
            depth=("k",),
            a=a,
            b=b,
            out=Operand.of(self.out, (*axes, "m", "n")),
            addend=Operand.of(addend, (*axes, "m", "n")) if addend else None,
            scaled=self.epilogue.scaled,
        )

    def families(self) -> Iterator[Family["Product"]]:
        """One matrix `b` with any batch and number of rows, then products of any size."""
        kind = (self.dtype, self.out.ndim, self.a.strides[-1] == 1, self.b.strides[-1] == 1)
        key = (kind, self.epilogue.scaled, len(self.epilogue.tensors))
        ndim = self.out.ndim
        yield Family((key, self.b.shape[-2:]), self._varying(ndim - 1, ndim - 2))
        yield Family(key, self._varying(ndim, ndim), kernels=48)

    def _varying(self, axes: int, axes_of_b: int) -> "Product":
        """This product with the sizes of each tensor's leading axes left to run time."""

        def vary(tensor: Tensor, count: int) -> Tensor:
            unit_strides = [i for i in (tensor.ndim - 2, tensor.ndim - 1) if tensor.strides[i] == 1]
            return tensor.varying(range(count), unit_strides[-1:])

        addend = self.epilogue.addend and vary(self.epilogue.addend, axes)
        epilogue = replace(self.epilogue, addend=addend)
        return Product(vary(self.a, axes), vary(self.b, axes_of_b), vary(self.out, axes), epilogue)
