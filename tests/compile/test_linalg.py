"""The machine code of the factorisations."""

import pytest

from convkern.arch.target import H100, TARGETS
from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.ops.linalg.problem import Eigh, Qr
from convkern.tuning import heuristic
from convkern.tuning.check import Judge
from convkern.tuning.options import Options


def eigh(count, n, dtype=DType.FLOAT32):
    return Eigh(Tensor.dense("a", dtype, (count, n, n)), upper=False, with_vectors=True)


def qr(*shape, dtype=DType.FLOAT32):
    return Qr(Tensor.dense("a", dtype, shape), "reduced")


def compiled(program, target):
    (cubin,) = cubins([render(launch).source for launch in program.launches], target.architecture)
    return cubin


def chosen(problem, target):
    return compiled(heuristic.choose(problem, target, Options())[1], target)


@pytest.mark.parametrize(("turn", "capability"), [*enumerate(TARGETS)])
def test_the_largest_matrices_compile_for_each_architecture(turn, capability):
    """The kernels have no part of their own for any, so they and the types take turns."""
    dtype = DType.FLOAT64 if turn // 2 % 2 else DType.FLOAT32
    problem = eigh(1000, 64, dtype) if turn % 2 else qr(1000, 512, 64, dtype=dtype)
    assert chosen(problem, TARGETS[capability]).stack_bytes == 0


@pytest.mark.parametrize("problem", [eigh(10**6, 3), qr(5000, 16, 16), qr(10_000, 300, 20)])
def test_columns_stay_in_registers(problem):
    assert chosen(problem, H100).stack_bytes == 0


@pytest.mark.parametrize("problem", [eigh(10, 3), qr(10**9, 3, 3)])
def test_the_searchs_check_compiles(problem):
    assert compiled(Judge(problem, H100, None).program, H100).registers
