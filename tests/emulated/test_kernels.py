"""The rendered kernels, built for the CPU, against float64."""

import random

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from tests import hard_cases
from tests.candidates import by_family, candidates_for
from tests.cases import make_case, normal
from tests.emulated.emulator import SMALL, check, emulate
from tests.hard_cases import HARD_CASES, MID_TILE
from tests.random_cases import random_cases
from tests.small_cases import ONE_IMAGE

T4 = TARGETS[75]
"""It has no asynchronous copies."""


@pytest.mark.parametrize(("make", "seed"), random_cases(36, 8, 10))
def test_random_case(make, seed):
    check(make(seed), target=(SMALL, H100, T4)[seed // 2 % 3], pick=seed)


@pytest.mark.parametrize(("make", "seed"), random_cases(16, 6, 6))
def test_random_case_with_sizes_as_arguments(make, seed):
    seed += 100
    size_class = 0 if seed % 3 else -1
    check(make(seed), target=T4 if seed % 7 == 0 else SMALL, pick=seed, size_class=size_class)


@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_case(name):
    check(HARD_CASES[name](), target=SMALL, pick=name)


@pytest.mark.parametrize("name", hard_cases.NON_FINITE)
def test_non_finite_values_stay_put_with_sizes_as_arguments(name):
    check(HARD_CASES[name](), size_class=-1)


@pytest.mark.parametrize("name", MID_TILE)
def test_the_favourite_allocates_its_result(name):
    case = MID_TILE[name]()
    case.check_result(emulate(case.function, **case.arguments() | {"out": None}))


def test_a_long_sum():
    check(hard_cases.matmul((5, 20_011), (20_011, 9)))


def test_whole_and_split_tiles_in_one_launch():
    """The epilogue must reach each element once, whichever kernel finishes it."""
    for rows in range(300, 3000, 130):
        case = make_case(ck.sgemm, normal(0, a=(rows, 520), b=(520, 60), c=(rows, 60)), output="c")
        problem = call_of(ck.sgemm, **case.arguments()).describe().problem
        for algorithm in candidates_for(SMALL, ck.sgemm, **case.arguments()):
            launches = heuristic.build(algorithm, problem, SMALL).launches
            schedule = launches[-1].constants.get("schedule")
            if schedule and schedule.whole_tiles and schedule.split_tiles:
                return check(case, target=SMALL, pick=algorithm)
    pytest.fail("no candidate has both kinds of tile")


@pytest.fixture
def far_apart(tmp_path):
    """Copies an array to a sparse file, with its last entry along an axis past 2**32 elements."""

    def copy(name, values, axis):
        values = np.moveaxis(values, axis, 0)
        count, size = len(values), values[0].size
        pitch = (2**32 // (count - 1) // 8 + 1) * 8
        memory = np.memmap(tmp_path / name, values.dtype, "w+", shape=(count - 1) * pitch + size)
        strides = pitch * values.itemsize, *values[0].copy().strides
        spread = np.ndarray(values.shape, values.dtype, memory, strides=strides)
        spread[...] = values
        (tmp_path / name).unlink()
        return np.moveaxis(spread, 0, axis)

    return copy


@pytest.mark.parametrize(
    ("name", "axes", "size_class"),
    [
        ("3x3", {"x": 1}, None),
        ("3x3", {"out": 0}, None),
        ("3x3", {"x": 0, "w": 0, "out": 1}, 0),
        ("1x1 in bfloat16", {"x": 1, "out": 0}, None),
        ("product", {"a": 0, "b": 0}, None),
        ("product", {"a": 1, "out": 0}, -1),
    ],
    ids=str,
)
def test_offsets_past_32_bits(far_apart, name, axes, size_class):
    case = MID_TILE[name]()
    arguments = case.arguments()
    arguments |= {array: far_apart(array, arguments[array], axis) for array, axis in axes.items()}
    result = emulate(
        case.function, **arguments, target=SMALL, pick=str(axes), size_class=size_class
    )
    case.check_result(result)


@pytest.mark.parametrize("name", ONE_IMAGE)
def test_a_cluster_joins_the_pieces_of_a_tile(name):
    case = ONE_IMAGE[name]()
    offered = candidates_for(H100, case.function, **case.arguments())
    families = by_family(each for each in offered if getattr(each, "cluster_reduction", False))
    assert set(families) == ({"Simt"} if name == "one image" else {"Simt", "Sm80Mma"})
    for family in families.values():
        check(case, target=H100, pick=random.Random(name).choice(family))
