"""The search's own kernels, and whole searches, on the emulated GPU."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided

import convkern as ck
from convkern.ir.dtype import DTYPES
from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.kernels.check import gemm
from convkern.ops.public import call_of
from convkern.tuning import heuristic, shortlist
from convkern.tuning.check import Judge, fill
from convkern.tuning.progress import silent
from convkern.tuning.scratch import Scratch
from convkern.tuning.search import QUICK, search
from tests import hard_cases
from tests.candidates import options_of
from tests.cases import make_case, normal
from tests.emulated.emulator import SMALL, run, scalars_of
from tests.gradient_cases import GRADIENT_HARD_CASES
from tests.guarded import Placement, garbage
from tests.random_cases import random_cases


class EmulatedGpu:
    target, cache_bytes, in_use = SMALL, 1 << 16, nullcontext

    def __init__(self, results=()):
        self.memories, self._writable = [], (*results, "out", "verdict")

    def allocate(self, size):
        self.memories.append(garbage(size))
        return self.memories[-1].ctypes.data

    def load(self, program, names):
        def launch(values, workspace=0):
            given = dict(zip(names, values, strict=True))
            scalars = {name: given.pop(name) for name in names if name.startswith("scalar")}
            arrays = {name: self._around(address) for name, address in given.items()}
            run(program, arrays, scalars, writable=self._writable)

        return launch

    def poison(self, address, size):
        self._from(address)[:size] = 0xFF

    def read(self, address, size):
        return self._from(address)[:size].tobytes()

    def time(self, calls, samples, sample_seconds):
        return [call() or 1e-3 for call in calls]

    def _holder(self, address):
        return next(m for m in self.memories if 0 <= address - m.ctypes.data < m.size)

    def _from(self, address):
        memory = self._holder(address)
        return memory[address - memory.ctypes.data :]

    def _around(self, address):
        """An array at the address, whose bounds are those of its allocation."""
        after = self._from(address)
        return as_strided(after, (self._holder(address).size - after.size + 1, after.size), (-1, 1))


class Checked:
    """A case whose output holds the right answer, to be spoilt and checked."""

    def __init__(self, case):
        call = call_of(case.function, **case.arguments())
        self._check = Judge(call.describe().problem, SMALL, options_of(call).precision)
        self._arrays = {name: array for name, (_, array) in call.given().items()}
        self._scalars = scalars_of(call)
        self.result = self._arrays["out"]
        self.result[...] = case.expected

    def fault(self):
        verdict = garbage(self._check.verdict_bytes)
        arrays = self._arrays | {"verdict": verdict}
        run(self._check.program, arrays, self._scalars, writable=["verdict"])
        return self._check.fault(verdict.tobytes())


@pytest.mark.parametrize("label", DTYPES)
def test_fill(label):
    first, second = (garbage(5003 * DTYPES[label].itemsize).view(label) for _ in range(2))
    for seed, out in enumerate((first, second)):
        run(fill(DTYPES[label], out.size, seed, SMALL), {"out": out})
    x, y = first.astype(float), second.astype(float)
    assert 0.125 <= abs(x).min() < 0.13 and 0.99 < abs(x).max() <= 1
    assert max(abs(x.mean()), abs(x @ y) / x.size, abs(x[1:] @ x[:-1]) / x.size) < 0.03


@pytest.mark.parametrize(("make", "seed"), random_cases(10, 4, 4))
def test_the_check_passes_the_right_answer_alone(make, seed):
    case = make(seed)
    if case.output != "out":
        case = make_case(
            case.function, {n: a.view(a.memory) for n, a in case.arrays.items()}, **case.settings
        )
    checked = Checked(case)
    assert checked.fault() is None
    middle = tuple(size // 2 for size in checked.result.shape)
    checked.result[middle] += 1 + abs(checked.result[middle])
    assert checked.fault().startswith("1 of")


def test_a_sample_holds_the_corners_and_all_must_be_written(monkeypatch):
    monkeypatch.setattr(gemm, "MOST_TERMS", 0)
    case = hard_cases.matmul((3, 70, 5), (3, 5, 90))
    checked = Checked(case)
    assert checked.fault() is None
    for corner in np.ndindex(2, 2, 2):
        checked.result[tuple(-i for i in corner)] += 1
        assert "of 1024 checked elements are wrong" in checked.fault()
        checked.result[...] = case.expected
    checked.result[1, 16:32, 32:48] += 1
    assert "wrong" in checked.fault()
    checked.result.view(np.int32)[2, 33, 47] = -1
    assert checked.fault() == "1 of 18900 elements are unwritten or NaN"


@pytest.mark.parametrize(("precision", "passes"), [("tf32", True), ("auto", False)])
def test_only_tf32_may_round_its_inputs(precision, passes):
    arrays = normal(0, a=(9, 2000), b=(2000, 7))
    checked = Checked(make_case(ck.matmul, arrays, precision=precision))
    a, b = ((each.view(np.uint32) & 0xFFFFE000).view(np.float32) for each in arrays.values())
    checked.result[...] = a @ b
    assert (checked.fault() is None) == passes


@pytest.mark.parametrize(("dtype", "depth"), [(np.float32, 20_000), (np.float16, 90_000)])
def test_a_plain_sum_of_equal_terms_passes(dtype, depth):
    """Its roundings all go one way, and in float16 it overflows."""
    a = np.full((1, depth), 0.9, dtype)
    with np.errstate(over="ignore"):
        checked = Checked(make_case(ck.matmul, {"a": a, "b": a.T}))
        checked.result[...] = np.cumsum(a.astype(np.float32) ** 2)[-1]
    assert checked.fault() is None


ODD = Placement(shift=1, steps=(1, -1, 2, -1))
SEARCHES = {
    "strided": lambda: make_case(
        ck.conv2d,
        normal(0, bfloat16, x=(2, 5, 7, 6), w=(9, 5, 3, 3), bias=(9,), residual=(2, 9, 7, 6)),
        {"x": ODD, "out": ODD},
        padding=1,
        activation="gelu",
    ),
    "scaled": lambda: make_case(ck.sgemm, normal(0, a=(20, 300), b=(300, 9), c=(9,)), alpha=2.0),
    "no depth": lambda: hard_cases.matmul((5, 0), (0, 6)),
}


def problem_and_options(name):
    case = SEARCHES[name]()
    call = call_of(case.function, **case.arguments())
    return call.describe().problem, options_of(call)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_passes_a_right_kernel(name):
    problem, options = problem_and_options(name)
    field = shortlist.shortlist(problem, SMALL, options)[:1]
    (timed,) = search(problem, options.precision, field, QUICK, EmulatedGpu(), silent)
    assert timed.candidate == field[0]


def test_a_search_drops_wrong_kernels_that_follow_a_right_one():
    problem, options = problem_and_options("scaled")
    right = shortlist.shortlist(problem, SMALL, options)[0]
    unscaled = replace(problem, epilogue=replace(problem.epilogue, scaled=False))
    wrong = right._replace(program=heuristic.choose(unscaled, SMALL, options)[1])
    idle = right._replace(program=replace(right.program, launches=()))
    with pytest.warns(RuntimeWarning) as warnings:
        passed = search(problem, "ieee", [right, idle, wrong], QUICK, EmulatedGpu(), silent)
    assert [each.candidate for each in passed] == [right]
    first, second = (str(warning.message) for warning in warnings)
    assert "180 of 180 elements are unwritten" in first
    assert "elements are wrong" in second


def test_scratch_arrays_keep_their_alignment_and_take_turns():
    problem, _ = problem_and_options("strided")
    scratch = Scratch(problem, EmulatedGpu(), Judge(problem, SMALL, None), 0)
    calls = []
    for _ in range(3):
        scratch.run(lambda values, workspace: calls.append(values))
    addresses = dict(zip(scratch.names, zip(*calls, strict=True), strict=True))
    for tensor in (*problem.inputs, *problem.outputs):
        assert {min(at & -at, 16) for at in addresses[tensor.name]} == {tensor.alignment}
    assert len(set(addresses["x"])) == 3


@pytest.mark.parametrize("name", SEARCHES)
def test_the_kernels_compile_for_a_gpu(name):
    pytest.importorskip("cuda.bindings.nvrtc")
    problem, options = problem_and_options(name)
    program = Judge(problem, SMALL, options.precision).program + fill(problem.dtype, 9, 0, SMALL)
    assert all(cubins([render(launch).source for launch in program.launches], SMALL.architecture))


@pytest.mark.parametrize(
    "name", ["stride and dilation, input", "transposed", "split bias gradient"]
)
def test_the_check_covers_every_part_of_a_gradient(name):
    checked = Checked(GRADIENT_HARD_CASES[name]())
    assert checked.fault() is None
    largest = np.unravel_index(np.argmax(abs(checked.result)), checked.result.shape)
    checked.result[largest] *= 2
    assert checked.fault().startswith("1 of")
