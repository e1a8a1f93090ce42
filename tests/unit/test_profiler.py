"""The profiler's arithmetic, on invented timings."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import convkern as ck
from convkern.arch.occupancy import occupancy
from convkern.arch.target import H100, TARGETS, Pipe
from convkern.kernels.gemm.simt import Simt
from convkern.layers import DIRECTIONS, ConvLayer, GemmLayer, placeholder, suite
from convkern.ops.dispatch import effective
from convkern.profiler import peaks
from convkern.profiler.arrays import relative_error, rotation
from convkern.profiler.losses import losses, main_work, works
from convkern.tuning import heuristic
from convkern.tuning.options import Options
from tests.unit.reports import REPORT


def problem_of(layer, **settings):
    return layer.call(placeholder, **settings).prepared().describe().problem


def test_fp16x3_counts_three_products_on_the_tensor_pipe():
    assert REPORT.flops_per_second == pytest.approx(100e12)
    assert REPORT.efficiency == pytest.approx(0.3)
    assert (REPORT.bound, REPORT.speedup) == ("compute", 2.5)
    assert "30.0% of 333.3 TFLOP/s by the clock (16-bit tensor, 3 products)" in str(REPORT)


def test_few_operations_a_byte_put_a_call_under_the_memory_roof():
    report = replace(REPORT, bytes=2 * 10**9)
    assert (report.bound, report.share_of_roof) == ("memory", pytest.approx(2 / 3))


def test_the_peaks_of_an_h100_by_the_clock():
    rates = [H100.published_peak(pipe) / 1e12 for pipe in (*Pipe, None)]
    assert rates == pytest.approx([66.9, 33.45, 535.3, 1070.5, 66.9, 3.35], rel=1e-3)


@pytest.mark.parametrize("target", [TARGETS[120], replace(H100, name="NVIDIA H20")], ids=str)
def test_an_unknown_gpu_is_measured(monkeypatch, target):
    monkeypatch.setattr(peaks, "measured", lambda device, pipe: 7.0)
    assert peaks.peak(SimpleNamespace(target=target), Pipe.HALF) == (7.0, True)


def test_what_partial_tiles_and_the_last_wave_lose():
    problem = problem_of(GemmLayer(m=133 * 128, n=96, k=64))
    program = Simt((128, 128)).build(problem, H100)
    assert losses(works(program), problem.flops, [1.0], 1.0) == pytest.approx(
        (0.25, 1 - 133 / 264, 0)
    )


def test_split_k_fills_the_wave_and_costs_a_pass():
    problem = problem_of(GemmLayer(m=33 * 128, n=128, k=1024))
    program = Simt((128, 128), split_k=4).build(problem, H100)
    assert losses(works(program), problem.flops, [4.0, 2.0], 5.0) == pytest.approx((0, 0, 0.2))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("dtype", "layout"), [("float32", "NCHW"), ("bfloat16", "NHWC")])
def test_every_family_issues_the_products_that_it_needs_and_few_more(dtype, layout, direction):
    names = "s2_3x3", "s3_reduce", "depthwise7"
    for layer in (each for each in suite("resnet50") + suite("awkward") if each.name in names):
        call = layer.call(placeholder, dtype=dtype, layout=layout, direction=direction).prepared()
        problem, least = call.describe().problem, {}
        for algorithm in heuristic.candidates(problem, H100, effective(call, Options())):
            work = main_work(works(algorithm.build(problem, H100)))
            issued = 2 * work.multiply_adds / work.products / problem.flops
            assert issued >= 1, algorithm
            assert 0 < work.balance <= 1, algorithm
            least[type(algorithm)] = min(least.get(type(algorithm), issued), issued)
        assert (max if layer.groups == 1 else min)(least.values()) < 1.4, (layer.name, least)


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "expected"),
    [
        (256, 128, 0, (2, 0.25, "registers")),
        (128, 168, 0, (3, 0.1875, "registers")),
        (128, 32, 114 << 10, (1, 0.0625, "shared memory")),
        (256, 24, 0, (8, 1, "its warps")),
        (32, 24, 0, (32, 0.5, "its block slots")),
    ],
)
def test_occupancy(threads, registers, shared, expected):
    assert occupancy(H100, threads, registers, shared) == expected


def test_only_the_largest_array_rotates_and_only_if_a_copy_is_the_same_problem():
    small, large = np.ones(4), np.arange(100.0)
    turns = rotation([small, large, None], large.nbytes)
    assert len({id(each) for _, each, _ in turns}) == 3
    assert all(first is small and (second == large).all() for first, second, _ in turns)
    assert len(rotation([small, large[::2]], large.nbytes)) == 1


def test_the_error_is_relative():
    assert relative_error(np.float32([3, 4.5]), np.array([3.0, 4.0])) == pytest.approx(0.1)


def test_numpy_arrays_are_refused():
    with pytest.raises(TypeError, match="a is a NumPy array"):
        ck.profile(ck.matmul, np.ones((2, 2)), np.ones((2, 2)))


def test_the_work_of_fp16x3_is_three_products_on_the_16_bit_pipe():
    problem = problem_of(suite("resnet50")[5])
    _, program = heuristic.choose(problem, H100, Options(precision="auto"))
    work = main_work(works(program))
    assert (work.pipe, work.products) == (Pipe.HALF, 3)


def test_a_report_says_if_the_call_fell_back():
    assert "fell back" not in str(REPORT)
    assert "fell back to FMA in part" in str(replace(REPORT, fell_back=True))


def test_pixels_that_a_stride_steps_over_are_not_counted():
    layer = ConvLayer(n=1, c=1, h=8, w=8, k=1, r=1, s=1, stride=2)
    counts = [problem_of(layer, direction=each).moved_bytes // 4 for each in DIRECTIONS]
    assert counts == [16 + 1 + 16, 64 + 1 + 16, 16 + 1 + 16]
