"""The casts of a weight and its gradient, built for the CPU."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.kernels.cast import cast, fused
from convkern.ops.public import call_of
from convkern.problems.dtypes import DTYPES, DType
from convkern.problems.target import H100
from convkern.selection import heuristic
from convkern.selection.options import Options
from tests.emulated.emulator import run


@pytest.mark.parametrize(("source", "target"), [(np.float32, bfloat16), (np.float16, np.float32)])
def test_it_rounds_as_numpy_does(source, target):
    x, out = np.random.default_rng(0).standard_normal(1300).astype(source), np.empty(1300, target)
    run(cast(DTYPES[x.dtype.name], DTYPES[out.dtype.name], x.size), {"x": x, "out": out})
    np.testing.assert_array_equal(out, x.astype(target))


def programs_of(*arguments, **settings):
    call = call_of(ck.conv2d_grad_weight, *arguments, **settings, layout="NHWC")
    problem = call.describe().problem
    algorithms = heuristic.candidates(problem, H100, Options(precision="auto"))
    return [each.build(problem, H100) for each in algorithms]


@pytest.mark.parametrize(
    ("w_shape", "groups", "last"), [((20, 1, 1, 24), 1, "finish"), ((24, 1, 1, 1), 24, "reduce")]
)
def test_a_fused_cast_stores_the_rounded_values(w_shape, groups, last):
    normal = np.random.default_rng(0).standard_normal
    x, dy = (normal((17, 23, 21, channels)).astype(bfloat16) for channels in (24, w_shape[0]))
    programs = programs_of(x, w_shape, dy, groups=groups)
    program = next(each for each in programs if each.launches[-1].name == last)
    narrow, wide = np.empty(w_shape, bfloat16), np.empty(w_shape, np.float32)
    run(program, {"x": x, "dy": dy, "out": narrow})
    run(fused(program, DType.BFLOAT16, DType.FLOAT32), {"x": x, "dy": dy, "out": wide})
    np.testing.assert_array_equal(wide, np.float32(narrow))
    assert fused(program, DType.FLOAT64, DType.FLOAT32) is None


def test_a_cast_is_not_fused_where_the_core_stores_some_sums_itself():
    x = np.empty((8, 8, 8, 4224), bfloat16)
    programs = programs_of(x, (4224, 1, 1, 4224), x)
    assert any(each.launches[-1].name == "finish" for each in programs)
    assert not any(fused(each, DType.BFLOAT16, DType.FLOAT32) for each in programs)
