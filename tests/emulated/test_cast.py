"""The casts of a weight and its gradient, built for the CPU."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.arch.target import H100
from convkern.ir.dtype import DTYPES
from convkern.kernels.prepass.cast import cast
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from convkern.tuning.options import Options
from tests.emulated.emulator import run


@pytest.mark.parametrize(("source", "target"), [(np.float32, bfloat16), (np.float16, np.float32)])
def test_it_rounds_as_numpy_does(source, target):
    x, out = np.random.default_rng(0).standard_normal(1300).astype(source), np.empty(1300, target)
    run(cast(DTYPES[x.dtype.name], DTYPES[out.dtype.name], x.size), {"x": x, "out": out})
    np.testing.assert_array_equal(out, x.astype(target))


@pytest.mark.parametrize(
    ("w_shape", "groups", "last"),
    [((20, 1, 1, 24), 1, "split_k_reduce"), ((24, 1, 1, 1), 24, "reduce")],
)
def test_a_wide_output_holds_the_rounded_values(w_shape, groups, last):
    normal = np.random.default_rng(0).standard_normal
    x, dy = (normal((17, 23, 21, channels)).astype(bfloat16) for channels in (24, w_shape[0]))
    call = call_of(ck.conv2d_grad_weight, x, w_shape, dy, groups=groups, layout="NHWC")
    problem = call.describe().problem
    algorithms = heuristic.candidates(problem, H100, Options(precision="auto"))
    chosen = next(a for a in algorithms if a.build(problem, H100).launches[-1].name == last)
    narrow, wide = np.empty(w_shape, bfloat16), np.empty(w_shape, np.float32)
    run(chosen.build(problem, H100), {"x": x, "dy": dy, "out": narrow})
    run(chosen.build(problem.with_wide_output(), H100), {"x": x, "dy": dy, "out": wide})
    np.testing.assert_array_equal(wide, np.float32(narrow))


@pytest.mark.parametrize(("channels", "groups", "taps"), [(72, 1, 1), (16, 1, 3), (16, 16, 3)])
def test_every_kind_of_kernel_stores_a_wide_output(channels, groups, taps):
    normal = np.random.default_rng(0).standard_normal
    x, dy = (normal((3, 10, 9, channels)).astype(bfloat16) for _ in range(2))
    shape = channels, taps, taps, channels // groups
    call = call_of(ck.conv2d_grad_weight, x, shape, dy, 1, taps // 2, 1, groups, layout="NHWC")
    problem = call.describe().problem
    kinds = {
        (each.name, *(launch.name for launch in each.build(problem, H100).launches)): each
        for each in heuristic.candidates(problem, H100, Options(precision="auto"))
    }
    assert len(kinds) > 2
    for each in kinds.values():
        narrow, wide = np.empty(shape, bfloat16), np.empty(shape, np.float32)
        run(each.build(problem, H100), {"x": x, "dy": dy, "out": narrow})
        run(each.build(problem.with_wide_output(), H100), {"x": x, "dy": dy, "out": wide})
        np.testing.assert_array_equal(wide, np.float32(narrow), str(each))
