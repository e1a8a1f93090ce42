"""A few cases of each family under NVIDIA's checks for stray accesses and for races."""

import re
import shutil
import sys

import pytest

from tests.gpu.algorithms import families_of_this_gpu, target
from tests.gpu.processes import output_of

pytestmark = pytest.mark.lengthy

TOOL = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")


def output_under(tool, module, *arguments):
    if not TOOL:
        pytest.skip("compute-sanitizer is neither on PATH nor under /usr/local/cuda/bin")
    # Libraries probe the driver with calls that may fail, which is no fault of a kernel.
    sanitizer = TOOL, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"
    output = output_of(*sanitizer, sys.executable, "-m", module, *arguments)
    assert re.search(r"SUMMARY: 0 (errors|hazards)", output), output
    return output


def check_under(tool, families, *names):
    output = output_under(tool, "tests.gpu.sanitized", tool, ",".join(families), *names)
    assert set(re.findall(r"running (\w+) on", output)) == families, output


def test_no_access_is_out_of_bounds_or_misaligned():
    check_under(
        "memcheck",
        families_of_this_gpu() | families_of_this_gpu(under_auto=True),
        "channels that fit no vector",
        "3x3 in bfloat16, NHWC, fused",
        "3x3",
        "non-finite under auto",
        "stem in bfloat16",
        "sgemm under tf32, b transposed",
    )


def test_shared_memory_has_no_races():
    check_under("racecheck", families_of_this_gpu() & {"Simt", "Sm80Mma"}, "non-finite in bfloat16")


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_gather_gemm(tool):
    if not target().features.mma_lanes:
        pytest.skip("this GPU lacks mma.sync")
    names = "non-finite in a stem", "non-finite dgrad at stride 2", "wgrad of a stem in bfloat16"
    check_under(tool, {"GatherGemm"}, *names, "non-finite wgrad")


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_winograd(tool):
    if not target().features.wgmma_lanes:
        pytest.skip("this GPU lacks wgmma")
    check_under(tool, {"Winograd"}, "non-finite rows")


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_large_depthwise_filters(tool):
    if not target().features.mma_lanes:
        pytest.skip("this GPU lacks mma.sync")
    names = "7x7, NHWC, forward", "51x5, input", "13x13 on small images, weight"
    check_under(tool, {"Banded", "BandedWgrad"}, *names, "non-finite x, forward, NCHW")


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_a_third_axis(tool):
    if not target().features.mma_lanes:
        pytest.skip("this GPU lacks mma.sync")
    families = {"Direct", "DirectWgrad", "Staged", "StagedWgrad", "GatherGemm"}
    names = (
        "staged, forward",
        "staged, weight",
        "a long row, weight",
        "skipped by the gather, input",
    )
    check_under(tool, families, *names)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize(
    "function", ["softmax_the_factorisations_and_an_epilogue", "filters", "specialized_warps"]
)
def test_the_others(function, tool):
    if function == "specialized_warps" and not target().features.wgmma_lanes:
        pytest.skip("this GPU cannot move registers between warps")
    assert "all are right" in output_under(tool, "tests.gpu.sanitized_others", tool, function)
