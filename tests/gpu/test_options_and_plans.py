"""Options narrow the choice of an algorithm, and what is chosen is what runs, every time."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import convkern as ck
from tests.candidates import family_of
from tests.gpu.algorithms import Candidates
from tests.gpu.memory import cupy, download, guarded_allocations, upload, uploaded
from tests.gpu.running import OnDevice, candidates_of, inputs_of, result_of
from tests.guarded import Placement
from tests.hard_cases import conv2d, matmul
from tests.wide_cases import PLAIN

LONG_SUMS = {
    "long product": partial(matmul, (40, 20_000), (20_000, 24), precision="auto"),
    "deep layer in float16": partial(conv2d, (1, 512, 7, 7), (32, 512, 3, 3), np.float16),
}
"""So few tiles that they are best split along K, which takes workspace."""


def plan_of(placed, **changes):
    return ck.plan(placed.case.function, **placed.arguments | changes)


def arrays_of(placed):
    return {name: placed.arguments[name] for name in placed.case.arrays}


@pytest.mark.parametrize("name", [*PLAIN, "long product"])
def test_repeats_give_the_same_bits(name):
    case = (PLAIN | LONG_SUMS)[name]()
    arguments = uploaded(inputs_of(case))
    for algorithm in [*candidates_of(case).variety(), None]:
        first = result_of(case.function, arguments, algorithm)
        case.check_result(first, algorithm)
        repeats = [case.function(**arguments, algorithm=algorithm) for _ in range(8)]
        assert all(download(each).tobytes() == first.tobytes() for each in repeats), algorithm


@pytest.mark.parametrize("name", PLAIN)
def test_a_plan_runs_nothing_until_called_and_then_what_it_says(name):
    case = PLAIN[name]()
    planned, placed = OnDevice(case), OnDevice(case)
    plan = plan_of(planned)
    assert isinstance(plan.algorithm, ck.Algorithm)
    assert "KERNEL" in plan.source

    compiled = ck.cache_info().compiled
    with guarded_allocations() as sizes:
        assert plan(**arrays_of(placed)) is placed.arguments["out"]
    placed.check()
    assert planned.is_untouched()
    assert sum(sizes) == plan.workspace_bytes
    assert ck.cache_info().compiled == compiled

    bits = download(placed.arguments["out"]).tobytes()
    for algorithm in (None, plan.algorithm):
        assert result_of(case.function, placed.arguments, algorithm).tobytes() == bits, algorithm


def test_a_plan_refuses_other_shapes_and_takes_other_alignments():
    plan = plan_of(OnDevice(PLAIN["product in float16"]()))
    shifted = dict.fromkeys(("a", "b", "out"), Placement(shift=1))
    placed = OnDevice(matmul((384, 384), (384, 384), np.float16, shifted))
    arrays = arrays_of(placed)
    with pytest.raises(ValueError, match=r"a is .*\(100, 384\)"):
        plan(arrays["a"][:100], arrays["b"], out=arrays["out"][:100])
    assert placed.is_untouched()
    plan(**arrays)
    placed.check()


@pytest.mark.parametrize("name", PLAIN | LONG_SUMS)
def test_a_call_needs_no_workspace(name):
    placed = OnDevice((PLAIN | LONG_SUMS)[name]())
    with ck.options(workspace_limit=0), guarded_allocations() as sizes:
        assert plan_of(placed).workspace_bytes == 0
        placed.call()
    assert sum(sizes) == 0
    placed.check()


def test_an_algorithm_runs_within_the_workspace_limit_and_not_over_it():
    case = PLAIN["layer under auto"]()
    candidates = candidates_of(case)
    needs = {each: candidates.program(each).workspace_bytes for each in candidates.variety()}
    algorithm, placed = max(needs, key=needs.get), OnDevice(case)
    plan_of(placed, algorithm=algorithm)  # Being warm must make no difference.
    with (
        ck.options(workspace_limit=needs[algorithm] - 1),
        pytest.raises(ValueError, match="workspace_limit"),
    ):
        placed.call(algorithm=algorithm)
    assert placed.is_untouched()
    with ck.options(workspace_limit=needs[algorithm]):
        placed.call(algorithm=algorithm)
    placed.check()


def test_an_algorithm_that_does_not_fit_the_call_is_refused():
    case = PLAIN["layer under auto"]()
    shapes = case.arrays["x"].shape, case.arrays["w"].shape
    double = OnDevice(conv2d(*shapes, np.float64, padding=1))
    ieee = OnDevice(conv2d(*shapes, padding=1, precision="ieee"))
    for algorithm in candidates_of(case).one_of_each_family():
        for placed in [double] if family_of(algorithm) == "Simt" else [double, ieee]:
            with pytest.raises(ValueError, match="algorithm"):
                placed.call(algorithm=algorithm)
            assert placed.is_untouched()


def test_ieee_is_the_default_for_products_and_keeps_off_the_tensor_cores():
    layer = conv2d((4, 64, 14, 14), (64, 64, 3, 3), padding=1, precision="ieee")
    for case in (layer, matmul((384, 384), (384, 384))):
        assert set(candidates_of(case).families) == {"Simt"}


def test_options_hold_in_their_own_thread_and_block():
    placed = OnDevice(LONG_SUMS["long product"]())
    usual = plan_of(placed)
    assert usual.workspace_bytes > 0
    with ck.options(workspace_limit=0), ThreadPoolExecutor(1) as pool:
        assert plan_of(placed).workspace_bytes == 0
        assert pool.submit(plan_of, placed).result().algorithm == usual.algorithm
    assert plan_of(placed).algorithm == usual.algorithm


def test_a_workspace_that_has_no_room_names_the_limit():
    x, w = upload(np.ones((32, 128, 28, 28), "f")), upload(np.ones((128, 128, 3, 3), "f"))
    candidates = Candidates(ck.conv2d, {"x": x, "w": w, "padding": 1})
    needs = {each: candidates.program(each).workspace_bytes for each in candidates.variety()}
    needed = needs[algorithm := max(needs, key=needs.get)]
    assert needed >= x.nbytes
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(x.nbytes + needed // 2)
    with cupy.cuda.using_allocator(pool.malloc):
        with (
            ck.options(workspace_limit=needed),
            pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="workspace_limit=0"),
        ):
            ck.conv2d(x, w, padding=1, algorithm=algorithm)
        pool.free_all_blocks()
        with ck.options(workspace_limit=0):
            assert download(ck.conv2d(x, w, padding=1)).max() == 128 * 9
