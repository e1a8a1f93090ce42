"""The factorisations of `convkern.torch` on the CPU, beside PyTorch's own."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import convkern.torch as ckt
from convkern.tuning.options import Options
from tests.frameworks.linalg_cases import CASES, gradient, normal

each_case = pytest.mark.parametrize(("loss", "shape"), CASES.values(), ids=CASES)


@each_case
def test_results_and_gradients_are_pytorchs(loss, shape):
    a = normal(shape)
    ours, theirs = (gradient(loss, library, a) for library in (ckt, torch.linalg))
    torch.testing.assert_close(ours, theirs)


@each_case
def test_derivatives_match_finite_differences(loss, shape):
    def function(a):
        return loss(ckt, a + a.mT if shape[-1] == shape[-2] else a)

    a = normal(shape[-2:]).requires_grad_()
    assert gradcheck(function, a, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, a, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("name", ["eigh", "r"])
def test_torch_func_and_the_compiler(name):
    loss, shape = CASES[name]
    a = normal(shape)
    _, expected = gradient(loss, torch.linalg, a)
    each = torch.func.vmap(torch.func.grad(lambda one: loss(ckt, one).sum()), in_dims=1)
    torch.testing.assert_close(each(a.movedim(0, 1)), expected)
    torch.compiler.reset()
    compiled = torch.compile(partial(loss, ckt), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(gradient(lambda _, a: compiled(a), ckt, a)[1], expected)


@pytest.mark.parametrize(
    ("name", "setting", "shape"),
    [
        ("eigh", "U", (2, 3, 3)),
        ("eigvalsh", "L", (3, 3)),
        ("qr", "reduced", (2, 2, 1)),
        ("qr_r", "r", (2, 3)),
    ],
)
def test_the_operators_keep_pytorchs_rules(name, setting, shape):
    arguments = normal(shape).requires_grad_(), setting, *Options(precision="ieee")
    verdicts = torch.library.opcheck(getattr(torch.ops.convkern, name), arguments)
    assert set(verdicts.values()) == {"SUCCESS"}


def test_the_gradient_of_qr_is_as_accurate_as_pytorchs():
    loss, _ = CASES["tall qr"]
    a = (
        normal((8, 40, 33)) * torch.logspace(0, -3, 33) @ torch.linalg.qr(normal((33, 33))).Q
    ).float()
    exact = gradient(loss, torch.linalg, a.double())[1]
    ours, theirs = ((gradient(loss, each, a)[1] - exact).norm() for each in (ckt, torch.linalg))
    assert ours < 2 * theirs


def test_a_complete_q_of_a_tall_matrix_has_no_derivative():
    q, r = ckt.qr(normal((4, 2)).requires_grad_(), "complete")
    assert (q.shape, r.shape) == ((4, 4), (4, 2))
    with pytest.raises(NotImplementedError, match='use mode "reduced"'):
        q.sum().backward()


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("count", [0, 2])
def test_a_jacobian_takes_no_loop(count):
    a = normal((count, 3, 3))
    ours, theirs = (torch.func.jacfwd(each.eigvalsh)(a + a.mT) for each in (ckt, torch.linalg))
    torch.testing.assert_close(ours, theirs)


def test_empty_batches_and_meta_tensors():
    a = torch.empty(0, 4, 3, requires_grad=True)
    ckt.qr(a).Q.sum().backward()
    assert a.grad.shape == a.shape
    assert ckt.eigh(torch.empty(5, 3, 3, device="meta")).eigenvalues.shape == (5, 3)


@pytest.mark.parametrize(
    ("function", "a", "error", "message"),
    [
        (ckt.eigh, torch.ones(2, 3, device="meta"), ValueError, "square"),
        (ckt.eigvalsh, torch.ones(2, 2).half(), TypeError, "float32 or float64"),
        (ckt.qr, [[1.0]], TypeError, "must be a tensor"),
        (partial(ckt.qr, mode="raw"), torch.ones(2, 2), ValueError, "mode"),
    ],
)
def test_bad_arguments(function, a, error, message):
    with pytest.raises(error, match=message):
        function(a)
