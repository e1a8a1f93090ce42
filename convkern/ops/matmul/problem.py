"""The batched matrix product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any, Self

import numpy as np

from convkern.cpu.epilogue import CpuEpilogue
from convkern.cpu.tiling import Array, Shape, fit, tiles
from convkern.ir.algorithm import KernelFamily
from convkern.ir.contraction import Contraction, Operand
from convkern.ir.epilogue import Epilogue
from convkern.ir.problem import Blockings, GemmProblem, Pairing, SizeClass
from convkern.ir.tensor import Tensor
from convkern.kernels.check.gemm import gemm_checks
from convkern.kernels.complex import family as complex_family
from convkern.kernels.gather import family as gather
from convkern.kernels.gemm import simt, sm80_mma, sm90_wgmma
from convkern.ops.peer_epilogue import followed_by


@dataclass(frozen=True)
class Matmul(GemmProblem):
    """`out[..., m, n] = sum of a[..., m, k] * b[..., k, n]`. All three have the same batch axes."""

    a: Tensor
    b: Tensor
    out: Tensor
    epilogue: Epilogue = field(default_factory=Epilogue)

    kind = "product"
    result_field = "out"
    peer_name = "cuBLAS"
    checks = gemm_checks

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.a, self.b

    @property
    def flops(self) -> int:
        return self.dtype.multiply_add_flops * self.out.size * self.a.shape[-1]

    @property
    def blockings(self) -> Blockings:
        a, b, out, row, column = self.a, self.b, self.out, self.out.ndim - 2, self.out.ndim - 1
        return {
            b: {a: Pairing(column, row), out: Pairing(column, column)},
            a: {b: Pairing(row, column), out: Pairing(row, row)},
            out: {a: Pairing(row, row), b: Pairing(column, column)},
        }

    @cached_property
    def implicit_gemm(self) -> Contraction:
        axes = [f"batch{i}" for i in range(self.out.ndim - 2)]
        sizes = dict(zip((*axes, "m", "n"), self.out.dims, strict=True), k=self.a.dims[-1])
        a, b = Operand.of(self.a, (*axes, "m", "k")), Operand.of(self.b, (*axes, "k", "n"))
        # A batch axis along which one matrix repeats is more of M or N for the other.
        m_axes = tuple(axis for axis in axes if not b.offset[axis])
        n_axes = tuple(axis for axis in axes if b.offset[axis] and not a.offset[axis])
        return Contraction(
            sizes,
            batch=tuple(axis for axis in axes if axis not in m_axes + n_axes),
            m_axes=(*m_axes, "m"),
            n_axes=(*n_axes, "n"),
            k_axes=("k",),
            a=a,
            b=b,
            out=Operand.of(self.out, (*axes, "m", "n")),
            further=tuple(Operand.of(each, (*axes, "m", "n")) for each in self.epilogue.indexed),
            accumulator=self.accumulator,
            epilogue=self.epilogue,
        )

    def families(self) -> Sequence[KernelFamily]:
        if self.dtype.is_complex:
            return complex_family.families(self)
        return sm90_wgmma.FAMILY, gather.FAMILY, sm80_mma.FAMILY, simt.FAMILY

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        (a, b, *_), output = arrays, CpuEpilogue.of(self, arrays, scalars)
        *tile_shape, tile_k = fit((*output.shape, a.shape[-1]), _footprint)
        for tile in tiles(output.shape, tile_shape):
            *batch, m, n = tile
            acc = output.zeros(tile)
            for (k,) in tiles(a.shape[-1:], [tile_k]):
                left = np.ascontiguousarray(a[*batch, m, k], acc.dtype)
                acc += left @ np.ascontiguousarray(b[*batch, k, n], acc.dtype)
            output.store(tile, acc)

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        import torch

        a, b, *terms = operands
        if not (self.epilogue.addend or self.epilogue.scaled):
            product = partial(torch.matmul, _without_repeats(a), _without_repeats(b))
            return followed_by(product, self, terms, scalars)
        alpha, beta = scalars or (1, 1)
        addend = terms[0] if terms else a.new_empty(1)
        return partial(torch.addmm, addend, a, b, alpha=alpha, beta=beta)

    def size_classes(self) -> Iterator[SizeClass[Self]]:
        """Its classes: one matrix `b` with any batch and M, then products of any size."""
        if self.epilogue.channels:
            return  # The bits of a reduction depend on the tiles.
        kind = (self.dtype, self.out.ndim, self.a.strides[-1] == 1, self.b.strides[-1] == 1)
        key = kind, self.epilogue.kind
        ndim = self.out.ndim
        yield SizeClass((key, self.b.shape[-2:]), self._dynamic(ndim - 1, ndim - 2))
        yield SizeClass(key, self._dynamic(ndim, ndim), kernels=48)

    def _dynamic(self, axes: int, axes_of_b: int) -> Self:
        """This product with the sizes of each tensor's leading axes dynamic."""

        def vary(tensor: Tensor, count: int) -> Tensor:
            unit_strides = [i for i in (tensor.ndim - 2, tensor.ndim - 1) if tensor.strides[i] == 1]
            return tensor.with_dynamic(range(count), unit_strides[-1:])

        epilogue = self.epilogue.with_tensors(partial(vary, count=axes))
        a, b, out = vary(self.a, axes), vary(self.b, axes_of_b), vary(self.out, axes)
        return replace(self, a=a, b=b, out=out, epilogue=epilogue)


def _footprint(shape: Shape) -> int:
    """The elements of a tile's operands, its accumulators, and what is added to them."""
    *batch, m, n, k = shape
    return prod(batch) * (m * k + k * n + 2 * m * n)


def _without_repeats(matrices: Any) -> Any:
    """PyTorch turns a batch against one matrix into one product, but only if it can see that."""
    while matrices.ndim > 2 and matrices.stride(0) == 0:
        matrices = matrices[0]
    return matrices
