"""Complex problems on the emulated GPU, by each method of making them real."""

import pytest

import convkern as ck
from convkern.ops.public import call_of
from convkern.tuning import shortlist
from convkern.tuning.progress import silent
from convkern.tuning.search import QUICK, search
from tests.candidates import options_of
from tests.complex_cases import HARD_CASES, best_of_each_method, random_case, small_case
from tests.emulated.emulator import SMALL, check
from tests.emulated.test_search import Checked, EmulatedGpu

CASES = {
    "in place": HARD_CASES["channels last, in place of the residual"],
    "dgrad": lambda: small_case(
        ck.conv1d_grad_input,
        dict(w=(4, 1, 1), dy=(2, 4, 9)),
        x_shape=(2, 2, 18),
        stride=2,
        groups=2,
    ),
    "wgrad": lambda: small_case(
        ck.conv1d_grad_weight, dict(x=(2, 3, 9), dy=(2, 2, 7)), w_shape=(2, 3, 3)
    ),
    "bias gradient": lambda: random_case(5),
}


@pytest.mark.parametrize("name", CASES)
def test_each_method(name):
    case = CASES[name]()
    for algorithm in best_of_each_method(case, SMALL):
        check(case, target=SMALL, pick=algorithm)


def test_a_product_with_each_tensor_in_blocks():
    case = small_case(ck.matmul, dict(a=(2, 5, 3), b=(3, 4)))
    for algorithm in best_of_each_method(case, SMALL)[:3]:
        check(case, target=SMALL, pick=algorithm)


def test_a_search_passes_the_right_answer_and_not_its_conjugate():
    case = CASES["wgrad"]()
    call = call_of(case.function, **case.arguments())
    problem, options = call.describe().problem, options_of(call)
    field = shortlist.shortlist(problem, SMALL, options)[:1]
    assert search(problem, options.precision, field, QUICK, EmulatedGpu(), silent)
    checked = Checked(case)
    checked.result[...] = case.expected.conj()
    assert checked.fault() == "18 of 36 checked elements are wrong"
