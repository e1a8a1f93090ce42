"""From the arguments of `sgemm` and `matmul` to a `Matmul`."""

from dataclasses import replace

from convkern.ir.dtype import DType
from convkern.ir.epilogue import Epilogue
from convkern.ir.tensor import Tensor
from convkern.ops.arguments import (
    broadcast_shape,
    check_rank,
    check_same_dtype,
    flag,
    result_tensor,
    with_dense_unit_axes,
)
from convkern.ops.call import Description
from convkern.ops.matmul.problem import Matmul

Shape = tuple[int, ...]


def describe_sgemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    out: Tensor | None,
    trans_a: object,
    trans_b: object,
    scaled: bool,
    reads_c: bool,
) -> Description:
    """`scaled` tells whether alpha or beta differs from 1, and `reads_c` whether beta is not 0."""
    for tensor in (a, b, c, out):
        if tensor and tensor.dtype is not DType.FLOAT32:
            raise TypeError(f"{tensor.name} must have dtype float32, not {tensor.dtype.label}")
    check_rank(a, 2)
    check_rank(b, 2)
    left = a.transpose(1, 0) if flag("trans_a", trans_a) else a
    right = b.transpose(1, 0) if flag("trans_b", trans_b) else b
    _check_k(a, b, left.shape[1], right.shape[0])

    shape = (left.shape[0], right.shape[1])
    if c and broadcast_shape(c.shape, shape) != shape:
        raise ValueError(f"c must broadcast to the result's shape {shape}, but has shape {c.shape}")
    result = result_tensor(out, a.dtype, shape)
    epilogue = Epilogue(addend=c.broadcast_to(shape) if c and reads_c else None, scaled=scaled)
    return Description(_product(left, right, result, epilogue), result)


def describe_matmul(a: Tensor, b: Tensor, out: Tensor | None) -> Description:
    """As in `numpy.matmul`, a vector is a matrix whose added axis is left out of the result."""
    check_same_dtype(a, b, out)
    for tensor in (a, b):
        if not tensor.ndim:
            raise ValueError(f"{tensor.name} must have at least 1 axis, not shape ()")
    left = a.unsqueeze(0) if a.ndim == 1 else a
    right = b.unsqueeze(1) if b.ndim == 1 else b
    _check_k(a, b, left.shape[-1], right.shape[-2])
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    if batch is None:
        raise ValueError(
            f"the batch axes of a, of shape {a.shape}, and b, of shape {b.shape}, do not broadcast"
        )

    rows = () if a.ndim == 1 else (a.shape[-2],)
    columns = () if b.ndim == 1 else (b.shape[-1],)
    result = result_tensor(out, a.dtype, batch + rows + columns)

    def as_matrices(tensor: Tensor) -> Tensor:
        tensor = tensor if rows else tensor.unsqueeze(len(batch))
        return with_dense_unit_axes(tensor if columns else tensor.unsqueeze(len(batch) + 1))

    problem = _product(left, right, as_matrices(result), Epilogue())
    return Description(problem, result, view=as_matrices, channel_axis=result.ndim - 1)


def _check_k(a: Tensor, b: Tensor, columns_of_a: int, rows_of_b: int) -> None:
    if columns_of_a != rows_of_b:
        raise ValueError(
            f"a, of shape {a.shape}, and b, of shape {b.shape}, differ along the axis that is "
            f"summed over: {columns_of_a} against {rows_of_b}"
        )


def _product(a: Tensor, b: Tensor, out: Tensor, epilogue: Epilogue) -> Matmul:
    batch = out.shape[:-2]
    return Matmul(_batched(a, batch), _batched(b, batch), with_dense_unit_axes(out), epilogue)


def _batched(matrices: Tensor, batch: Shape) -> Tensor:
    """The view with these batch axes, of stride 0 wherever one matrix serves the whole axis."""
    view = matrices.broadcast_to(batch + matrices.shape[-2:])
    return replace(view, strides=view.strides[:-2] + with_dense_unit_axes(matrices).strides[-2:])
