"""The softmax kernels on the emulated GPU."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.arch.target import H100
from convkern.ops.public import call_of
from convkern.tuning import heuristic, shortlist
from convkern.tuning.options import Options
from convkern.tuning.progress import silent
from convkern.tuning.search import QUICK, search
from tests.cases import DTYPES
from tests.emulated.emulator import check, emulate
from tests.emulated.test_search import EmulatedGpu
from tests.softmax_cases import FUNCTIONS, ROUTES, VIEWS, case_of, normal, route_case, view_case


def in_turn(names):
    """Each name with one function and one type, so that all pairs of those come up."""
    return [(name, FUNCTIONS[i % 4], DTYPES[(i + i // 4) % 4]) for i, name in enumerate(names)]


@pytest.mark.parametrize(
    ("name", "function", "dtype"),
    [
        *in_turn(ROUTES),
        *((name, ck.softmax, np.float32) for name in ("rows in a cluster", "split rows")),
    ],
)
def test_hard_lines_on_each_route(name, function, dtype):
    case, algorithm = route_case(name, function, dtype, H100)
    check(case, pick=algorithm)


@pytest.mark.parametrize(("name", "function", "dtype"), in_turn(VIEWS))
def test_views(name, function, dtype):
    check(view_case(name, function, dtype))


@pytest.mark.parametrize(("shape", "axis"), [((3, 1001), 1), ((3, 33, 6), 1)])
def test_kernels_that_take_their_sizes_at_run_time(shape, axis):
    check(case_of(ck.softmax, normal(shape, bfloat16), axis, output="x"), size_class=1)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (3, 0, 4)])
def test_an_empty_array_launches_nothing(shape):
    assert emulate(ck.softmax, np.ones(shape), 1).shape == shape


@pytest.mark.parametrize(("function", "dtype"), [(ck.softmax, bfloat16), (ck.softmax_grad, "f")])
def test_a_search_drops_wrong_kernels(function, dtype):
    arguments = case_of(function, normal((5, 150), dtype)).arguments()
    problem = call_of(function, **arguments).describe().problem
    right = next(shortlist.ranked_candidates(problem, H100, Options()))
    other = heuristic.build(right.algorithm, replace(problem, log=True), H100)
    wrong = right._replace(program=other)
    idle = right._replace(program=replace(other, launches=()))
    with pytest.warns(RuntimeWarning) as warnings:
        passed = search(problem, None, [right, idle, wrong], QUICK, EmulatedGpu(), silent)
    assert [each.candidate for each in passed] == [right]
    first, second = (str(warning.message) for warning in warnings)
    assert "750 of 750 elements are unwritten" in first
    assert "elements are wrong" in second
