"""Complex arrays on the CPU path, their errors, and the choice of their algorithms."""

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100
from convkern.jit.render import render
from convkern.layers import placeholder
from convkern.ops.public import call_of
from convkern.tuning import heuristic, records
from tests.candidates import options_of, program_of
from tests.complex_cases import HARD_CASES, check_adjoints, complex_normal, random_case, upsampling

X, W = complex_normal(0, x=(1, 2, 5, 5), w=(2, 2, 3, 3)).values()


def check(case):
    memories = case.memories()
    case.function(**case.arguments(memories))
    case.check(memories)


def task(function, *arguments, **keywords):
    call = call_of(function, *arguments, **keywords)
    return call.describe().problem, H100, options_of(call)


@pytest.mark.parametrize("seed", range(36))
def test_random_case(seed):
    check(random_case(seed))


@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_case(name):
    check(HARD_CASES[name]())


def test_a_transposed_convolution_is_scipys_upfirdn():
    check(upsampling())


@pytest.mark.parametrize("seed", range(6))
def test_the_gradients_are_the_adjoints(seed):
    check_adjoints(seed, lambda function, **arguments: function(**arguments), 1 + seed % 3)


def test_a_plan_runs_and_out_may_be_an_input():
    a, b = complex_normal(0, a=(6, 6), b=(6, 6)).values()
    expected = a @ b
    np.testing.assert_allclose(ck.plan(ck.matmul, a, b)(a, b, out=a), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ck.conv2d(X, W, activation="relu"), "activation must be None for complex64"),
        (lambda: ck.conv2d(X, W, epilogue=abs), "epilogue must be None for complex64"),
        (lambda: ck.plan(ck.matmul, W, W, epilogue=abs), "epilogue must be None for complex64"),
        (lambda: ck.find(ck.matmul, W, W, epilogue=abs), "epilogue must be None for complex64"),
        (lambda: ck.conv2d(X, W.real), "w has dtype float32 but x has dtype complex64"),
        (lambda: ck.sgemm(X[0, 0], X[0, 0]), "a has dtype complex64"),
        (lambda: ck.softmax(X), "x has dtype complex64"),
    ],
)
def test_what_takes_only_real_values_says_so(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize("seed", range(6))
def test_a_call_works_with_no_workspace(seed):
    case = random_case(seed)
    with ck.options(workspace_limit=0):
        _, program = heuristic.choose(*task(case.function, **case.arguments()))
    assert not program.workspace_bytes


def test_a_large_product_is_one_real_product_that_expands_one_matrix():
    a = placeholder((4096, 4096), "complex64")
    problem, *others = task(ck.matmul, a, a)
    algorithm, program = heuristic.choose(problem, *others)
    assert str(algorithm).startswith("<complex_1m blocks=b <simt ")
    assert [each.name for each in program.launches].count("signed_sums") == 1
    assert problem.flops == 8 * 4096**3


def test_layers_of_two_sizes_can_share_all_of_their_kernels():
    def sources(batch):
        problem, target, options = task(ck.conv2d, placeholder((batch, 2, 40, 40), "complex64"), W)
        program = program_of(heuristic.favourite(problem, target, options), problem, target, 0)
        return [render(launch).source for launch in program.launches]

    assert sources(20) == sources(21)


def test_records_tell_apart_precisions_and_a_gradient_from_a_transposed_convolution():
    dgrad, *_ = task(ck.conv2d_grad_input, (1, 2, 7, 7), W, X)
    subject = records.subject_of(dgrad, H100, "tf32")
    assert subject["precision"] == "tf32" and subject["problem"]["conjugates"]
    transposed, *_ = task(ck.conv_transpose2d, X, W)
    assert "conjugates" not in records.subject_of(transposed, H100, "tf32")["problem"]
