"""The kernels for filters, built for the CPU, against SciPy and float64."""

import random

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from convkern.ir.expression import scalar_name
from convkern.kernels.stencil import plain
from convkern.ops.filter.problem import Filter
from convkern.tuning import heuristic
from convkern.tuning.options import Options
from tests import promise, stencil_cases
from tests.emulated.emulator import emulate, run
from tests.filter_cases import CASES, array, random_case
from tests.stencil_cases import CALLS, stencils


def run_kernels(monkeypatch, seed, target=H100):
    """Puts a random one of a filter's kernels in the place of its CPU path."""

    def compute(problem, arrays, scalars):
        algorithm = random.Random(seed).choice(heuristic.candidates(problem, target, Options()))
        named = {tensor.name: each for tensor, each in zip(problem.tensors, arrays, strict=True)}
        numbers = {scalar_name(i): value for i, value in enumerate(scalars)}
        run(algorithm.build(problem, target), named, numbers)

    monkeypatch.setattr(Filter, "compute_on_cpu", compute)


@pytest.mark.parametrize("name", CASES)
def test_case(name, monkeypatch):
    run_kernels(monkeypatch, name)
    CASES[name]().check()


@pytest.mark.parametrize("seed", range(12))
def test_a_random_case_as_a_stencil(seed, monkeypatch):
    monkeypatch.setattr(plain, "MOST_TERMS", 0)
    run_kernels(monkeypatch, seed, H100 if seed % 4 else TARGETS[75])
    random_case(seed).check()


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_a_random_case_with_a_thread_for_each_result(seed, monkeypatch):
    run_kernels(monkeypatch, seed)
    random_case(seed).check()


@pytest.mark.parametrize("name", CALLS)
def test_convolution(name):
    function, arguments = CALLS[name]()
    pick = random.Random(name).choice(stencils(H100, function, arguments))
    stencil_cases.check(emulate(function, **arguments, pick=pick), function, arguments)


@pytest.mark.parametrize("taps", [31, 37])
def test_equal_terms_keep_the_promise(taps):
    trial = promise.convolution(promise.CONSTANT_BUT_ONE, (2, 1, 40, 44), (2, 1, taps, taps))
    pick = stencils(H100, ck.conv2d, trial.arguments())[0]
    trial.check(emulate(ck.conv2d, **trial.arguments(), pick=pick), pick)


def test_a_long_sum_is_accurate_and_its_shared_kernel_gives_the_same_bits():
    arguments = {"x": array(0, (1, 1, 20_200)), "w": array(1, (1, 1, 20_001))}
    pick = stencils(H100, ck.conv1d, arguments)[0]
    result = emulate(ck.conv1d, **arguments, pick=pick)
    stencil_cases.check(result, ck.conv1d, arguments)
    assert np.array_equal(emulate(ck.conv1d, **arguments, pick=pick, size_class=0), result)
