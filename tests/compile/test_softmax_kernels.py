"""The machine code that softmax gets, and how much of it."""

import pytest

from convkern.arch.target import H100, TARGETS
from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.jit.sass import disassemble
from convkern.ops.softmax.describe import describe_softmax_grad
from convkern.tuning import heuristic, sharing
from convkern.tuning.options import Options


@pytest.fixture(autouse=True)
def _no_sizes_seen(monkeypatch):
    monkeypatch.setattr(sharing, "_records", {})


def launches(shape, axis, dtype=DType.FLOAT32, function="softmax", target=H100, **options):
    dy = Tensor.dense("dy", dtype, shape) if function.endswith("grad") else None
    x, log = Tensor.dense("x", dtype, shape), function.startswith("log")
    problem = describe_softmax_grad(x, dy, None, axis, log).problem
    return heuristic.choose(problem, target, Options(**options))[1].launches


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "function", "capability"),
    [
        ((4096, 131_072), 1, DType.FLOAT32, "softmax", 90),
        ((32, 21, 512, 512), 1, DType.FLOAT32, "softmax", 90),
        ((4, 4_000_000), 1, DType.FLOAT32, "log_softmax_grad", 90),
        ((8192, 50_257), 1, DType.BFLOAT16, "log_softmax", 100),
        ((64, 300, 4096), 1, DType.FLOAT16, "softmax_grad", 80),
        ((65536, 1000), 1, DType.FLOAT64, "softmax", 120),
        ((256, 20_000), 1, DType.BFLOAT16, "softmax", 75),
    ],
)
def test_no_spills(shape, axis, dtype, function, capability):
    target = TARGETS[capability]
    sources = [render(each).source for each in launches(shape, axis, dtype, function, target)]
    assert {cubin.stack_bytes for cubin in cubins(sources, target.architecture)} == {0}


def test_rows_of_odd_length_move_in_whole_vectors():
    """Only the ragged ends take a narrow load and store."""
    (launch,) = launches((50_000, 1001), 1, DType.FLOAT16)
    (cubin,) = cubins([render(launch).source], H100.architecture)
    accesses = [each.text for each in disassemble(cubin) if each.opcode in ("LDG", "STG")]
    assert len([text for text in accesses if ".128" not in text]) == 2 < len(accesses)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((65536, 10), 1), ((256, 20_000), 1), ((4096, 131_072), 1), ((215, 215, 215), 1)],
)
def test_lines_that_fit_in_registers_are_read_once(shape, axis):
    assert [each.name for each in launches(shape, axis)] == ["held"]


def test_every_candidate_fits_the_smallest_gpu():
    target, x = TARGETS[75], Tensor.dense("x", DType.FLOAT16, (8, 21, 4096))
    problem = describe_softmax_grad(x, None, None, 1, False).problem
    for algorithm in heuristic.candidates(problem, target, Options()):
        for launch in algorithm.build(problem, target).launches:
            assert launch.shared_bytes <= target.block_shared_bytes, algorithm


def test_huge_lines_fill_the_gpu_unless_there_is_no_workspace():
    assert all(each.blocks >= H100.multiprocessors for each in launches((4, 4_000_000), 1))
    assert len(launches((4, 4_000_000), 1, workspace_limit=0)) == 1


@pytest.mark.parametrize(
    ("shapes", "most"),
    [
        ([(n * n, 1000) for n in range(1, 300, 3)], 10),
        ([(n, 21, 64, 64) for n in range(1, 100)], 10),
        ([(32, n) for n in range(1, 4000, 29)], 50),
    ],
    ids=["batch", "batch of images", "length"],
)
def test_varying_sizes_share_kernels(shapes, most):
    assert len({render(each).source for shape in shapes for each in launches(shape, 1)}) <= most
