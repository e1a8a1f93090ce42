"""Complex arrays on the GPU."""

import numpy as np
import pytest

import convkern as ck
from tests.complex_cases import (
    HARD_CASES,
    best_of_each_method,
    check_adjoints,
    complex_normal,
    random_case,
    upsampling,
)
from tests.gpu.algorithms import target
from tests.gpu.memory import cupy, uploaded
from tests.gpu.running import OnDevice, check, on_device


@pytest.mark.parametrize("seed", range(6, 12))
def test_a_random_case_with_and_without_workspace(seed):
    case = random_case(seed)
    for limit in (None, 0):
        placed = OnDevice(case)
        with ck.options(workspace_limit=limit):
            placed.call()
        placed.check(limit)


@pytest.mark.parametrize("name", [*HARD_CASES][:3])
def test_a_hard_case_by_each_method(name):
    case = HARD_CASES[name]()
    check(case, best_of_each_method(case, target()))


def test_a_transposed_convolution_is_scipys_upfirdn():
    check(upsampling())


def test_the_gradients_are_the_adjoints():
    check_adjoints(2, on_device, 2)


def test_a_product_may_overwrite_its_input_and_is_profiled():
    on_host = complex_normal(0, a=(256, 256), b=(256, 256))
    a, b = uploaded(on_host).values()
    report = ck.profile(ck.matmul, a, b)
    assert report.flops == 8 * 256**3 and 0 < report.error < 1e-6
    np.testing.assert_allclose(
        ck.matmul(a, b, out=a).get(), np.matmul(*on_host.values()), atol=1e-3
    )


@pytest.mark.lengthy
@pytest.mark.filterwarnings("error:convkern leaves")
def test_a_search_passes_every_candidate_and_its_winner_is_used():
    w, dy = cupy.zeros((2, 1, 3), np.complex128), cupy.zeros((1, 2, 30), np.complex128)
    arguments = ck.conv1d_grad_input, (1, 1, 32), w, dy
    ranking = ck.find(*arguments)
    assert {each.algorithm.name for each in ranking} == {"complex_1m", "complex_4m"}
    assert ck.plan(*arguments).algorithm == ranking[0].algorithm


def test_a_lazily_conjugated_tensor_is_refused_after_a_plain_one(torch):
    a = torch.ones(4, 4, dtype=torch.complex64, device="cuda")
    ck.matmul(a, a)
    with pytest.raises(TypeError, match="b is lazily conjugated"):
        ck.matmul(a, a.conj())


def test_pytorchs_functions_and_modules(torch):
    import convkern.torch as ckt
    from tests.frameworks.complex_torch_cases import check_a_model, check_against_pytorch

    def prepared(model):
        x = torch.zeros(2, 2, 6, 6, dtype=torch.complex64, device="cuda")
        ckt.prepare(ckt.convert(model), x)
        return model

    check_against_pytorch("conv_transpose1d", "cuda", torch.conj)
    check_a_model("cuda", prepared)
