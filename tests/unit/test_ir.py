"""Dynamic sizes, and plans as plain data."""

import pickle

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100
from convkern.ir.dim import Dynamic, ceil_div, is_one, static
from convkern.ir.plan import WORKSPACE_ALIGNMENT
from convkern.jit.render import lower
from convkern.layers import placeholder
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from convkern.tuning.options import Options


def problem_of(size):
    x, w = placeholder((8, 64, size, size), "float32"), placeholder((128, 64, 3, 3), "float32")
    return call_of(ck.conv2d, x, w).describe().problem


def plan_of(size):
    problem = problem_of(size)
    algorithms = heuristic.candidates(problem, H100, Options(precision="tf32"))
    plans = (lower(each.build(problem, H100)) for each in algorithms)
    return next(plan for plan in plans if any(kernel.maps for kernel in plan.kernels))


def test_a_dynamic_size_is_not_its_static_twin():
    assert len({Dynamic(4), Dynamic(4), 4}) == 2
    assert is_one(1) and not is_one(Dynamic(1))
    with pytest.raises(AssertionError, match="must be static"):
        static(Dynamic(4))


def test_what_is_computed_from_a_dynamic_size_is_dynamic():
    n = Dynamic(10)
    results = [n + 1, 1 - n, 3 * n, n // 4, 25 % n, ceil_div(n, 4), ceil_div(25, n)]
    assert results == [*map(Dynamic, [11, -9, 30, 2, 5, 3, 3])]


def test_a_problem_is_not_its_dynamic_twin():
    problem = problem_of(20)
    twin = next(problem.size_classes()).dynamic
    assert twin != problem == problem_of(20)
    assert twin.x.shape == problem.x.shape


def test_a_plan_is_plain_data():
    plan = plan_of(20)
    assert pickle.loads(pickle.dumps(plan)) == plan == plan_of(20)


def test_buffers_are_aligned_and_apart():
    plan = plan_of(21)
    starts, stops = np.transpose([(each.start, each.stop) for each in plan.buffers.values()])
    assert len(starts) > 1 and not (starts % WORKSPACE_ALIGNMENT).any()
    assert (stops <= [*starts[1:], plan.workspace_bytes]).all()


def test_plans_compose_on_one_workspace():
    first, second = plan_of(20), plan_of(30)
    both = first.renamed({"out": "y"}).then(second.renamed({"x": "y"}))
    assert [k.source for k in both.kernels] == [k.source for k in first.kernels + second.kernels]
    assert both.workspace_bytes == second.workspace_bytes > first.workspace_bytes

    def places(plan, kernels):
        names = (name for k in kernels for name in (*k.arrays, *(each.array for each in k.maps)))
        return [plan.buffers.get(name, name) for name in names]

    assert places(both, both.kernels) == [
        *("y" if each == "out" else each for each in places(first, first.kernels)),
        *("y" if each == "x" else each for each in places(second, second.kernels)),
    ]
