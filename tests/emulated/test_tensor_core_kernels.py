"""The tensor-core families, built for the CPU."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from convkern.arch.target import H100, TARGETS
from convkern.ir.dtype import DType
from convkern.kernels.gather.family import GatherGemm
from convkern.kernels.gemm import sm90_wgmma
from convkern.kernels.gemm.simt import Simt
from convkern.kernels.gemm.sm80_mma import Sm80Mma
from convkern.kernels.gemm.sm90_wgmma import Sm90Wgmma
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from tests.candidates import options_of
from tests.emulated.emulator import SMALL, check, run
from tests.guarded import Placement
from tests.hard_cases import conv2d, matmul
from tests.wide_cases import WIDE_HARD_CASES, WIDE_MID_TILE, WIDE_NON_FINITE

A10 = TARGETS[86]
"""It has little shared memory, and no `stmatrix`."""
KINDS = GatherGemm, Sm80Mma, Sm90Wgmma
CASES = WIDE_MID_TILE | WIDE_NON_FINITE | WIDE_HARD_CASES


def offered(function, arguments, target):
    """The problem, and its candidates."""
    call = call_of(function, **arguments)
    problem = call.describe().problem
    return problem, heuristic.candidates(problem, target, options_of(call))


def is_under_auto(case):
    call = call_of(case.function, **case.arguments())
    return call.describe().problem.dtype is DType.FLOAT32 and options_of(call).precision == "auto"


def check_one_of_each(name, target, size_class=None, kinds=KINDS):
    case, rng = CASES[name](), random.Random(name)
    _, algorithms = offered(case.function, case.arguments(), target)
    families = {kind: [each for each in algorithms if type(each) is kind] for kind in KINDS}
    assert families[GatherGemm if is_under_auto(case) else Sm80Mma]
    for family in filter(None, map(families.get, kinds)):
        check(case, target=target, pick=rng.choice(family), size_class=size_class)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check_one_of_each(name, SMALL)


@pytest.mark.parametrize("name", list(WIDE_MID_TILE)[::2])
def test_case_with_sizes_as_arguments(name):
    check_one_of_each(name, SMALL, size_class=0)


@pytest.mark.parametrize("name", list(WIDE_MID_TILE)[1::2])
def test_case_on_an_older_gpu(name):
    check_one_of_each(name, A10)


@pytest.mark.parametrize("name", CASES)
def test_case_gathered_for_mma_sync(name):
    check_one_of_each(name, replace(TARGETS[80], multiprocessors=2), kinds=[GatherGemm])


@pytest.mark.parametrize("multicast", ["", "a", "b"])
@pytest.mark.parametrize("swap_ab", [False, True])
@pytest.mark.parametrize("strips", [False, True])
def test_each_arrangement_of_sm90_wgmma(monkeypatch, strips, swap_ab, multicast):
    monkeypatch.setattr(sm90_wgmma, "MOST_CANDIDATES", None)
    padding = (1, 0), (1, 2)
    case = conv2d((5, 72, 11, 14), (264, 72, 2, 3), np.float16, padding=padding, dilation=(1, 2))
    target = replace(H100, multiprocessors=4)
    _, algorithms = offered(case.function, case.arguments(), target)
    arranged = [
        each
        for each in algorithms
        if type(each) is Sm90Wgmma
        and (each.strips, each.swap_ab, each.multicast) == (strips, swap_ab, multicast)
    ]
    if strips and multicast == "ab"[swap_ab]:
        assert not arranged, "a strip cannot be copied in halves"
    else:
        check(case, target=target, pick=max(arranged, key=lambda each: each.split_k))


@pytest.mark.parametrize("swap_ab", [False, True])
@pytest.mark.parametrize(("taps", "strips"), [((1, 1), False), ((3, 3), False), ((3, 3), True)])
def test_filters_that_all_tiles_share_stay_in_shared_memory(taps, strips, swap_ab):
    channels = 144 if taps == (1, 1) else 24
    case = conv2d((3, 17, 16, channels), (40, *taps, channels), np.float16, layout="NHWC")
    problem, _ = offered(case.function, case.arguments(), SMALL)
    tile = (128, 144) if swap_ab else (128, 48)
    algorithm = Sm90Wgmma("16bit", tile, swap_ab, strips, split_k=2)
    target = replace(H100, multiprocessors=4)
    program = algorithm.build(problem, target)
    (constants,) = (launch.constants for launch in program.launches if launch.work)
    assert constants["stationary"] == "ba"[swap_ab]
    assert constants["schedule"].has_tail, "a split starts at a later stage"
    memories = case.memories()
    arguments = case.arguments(memories)
    run(program, {name: arguments[name] for name in ("x", "w", "out")})
    case.check(memories)


@pytest.mark.parametrize(("kind", "dtype"), [(Simt, np.float32), (Sm80Mma, np.float16)])
def test_a_grid_of_few_blocks_gets_more_stages(kind, dtype):
    case = matmul((70, 712), (712, 24), dtype)
    problem, algorithms = offered(case.function, case.arguments(), H100)
    algorithm = next(each for each in algorithms if type(each) is kind and each.split_k == 1)
    assert algorithm.build(problem, H100).launches[-1].constants["stages"] > 4
    check(case, pick=algorithm)


@pytest.mark.parametrize("kind", KINDS)
def test_a_single_image_with_tiles_past_its_end(kind):
    case = conv2d((1, 67, 12, 9), (45, 67, 3, 3), np.float16, stride=(3, 1), padding=1)
    _, algorithms = offered(case.function, case.arguments(), SMALL)
    check(case, target=SMALL, pick=max((a for a in algorithms if type(a) is kind), key=repr))


@pytest.mark.parametrize(
    ("make", "size_class"),
    [
        (partial(matmul, (40, 76), (76, 48), np.float16), -1),
        (
            partial(
                conv2d,
                (2, 9, 9, 8),
                (16, 3, 3, 8),
                np.float16,
                {"w": Placement(repeated=1)},
                padding=1,
                layout="NHWC",
            ),
            None,
        ),
    ],
    ids=["a depth that varies", "filters that repeat along a tap"],
)
def test_sm80_mma_always_has_vectors_to_copy(make, size_class):
    case = make()
    _, algorithms = offered(case.function, case.arguments(), A10)
    check(
        case,
        target=A10,
        pick=next(a for a in algorithms if type(a) is Sm80Mma),
        size_class=size_class,
    )
