"""The derivatives of `eigh` at repeated values are right or NaN."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, jacfwd, jacrev, jvp, vmap

import convkern as ck
import convkern.torch as ckt
from convkern.torch import eigh_derivatives
from tests.emulated.emulator import emulate
from tests.frameworks.linalg_cases import normal

COUNT = 50

each_type = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
each_way = pytest.mark.parametrize(
    "way", [lambda f: f, partial(torch.compile, backend="aot_eager")], ids=["eager", "compiled"]
)
HESSIANS = {
    "reverse over reverse": lambda f: jacrev(grad(f)),
    "forward over reverse": lambda f: jacfwd(grad(f)),
    "reverse over forward": lambda f: jacrev(jacfwd(f)),
    "batched backward": lambda f: partial(torch.autograd.functional.hessian, f, vectorize=True),
}
each_hessian = pytest.mark.parametrize("hessian", HESSIANS.values(), ids=HESSIANS)


def with_values(values, dtype=torch.float64, batch=()):
    """In a random basis, so that rounding splits any tie."""
    q = torch.linalg.qr(normal((*batch, len(values), len(values)))).Q
    return (q * q.new_tensor(values) @ q.mT).to(dtype)


def of_projector(projector):
    size = projector.shape[-1]
    weights = torch.arange(size * size).sin().view(size, size).to(projector)
    return (projector * weights).sum((-2, -1)).sin().sum()


def leading(a, library=ckt):
    """A loss on the leading principal component."""
    v = library.eigh((a + a.mT) / 2).eigenvectors[..., -1:]
    return of_projector(v @ v.mT)


def leading_by_powers(a):
    """`leading`, with no eigenvectors."""
    a = (a + a.mT) / 2
    for _ in range(8):
        a = a @ a
        a = a / a.diagonal(0, -2, -1).sum(-1)[..., None, None]
    return of_projector(a)


def backward(loss, a):
    a = a.detach().requires_grad_()
    return torch.autograd.grad(loss(a), a)[0]


def check_split_ties(device, dtype, size, scale=1.0):
    a = with_values([0] * (size - 1) + [1], batch=(COUNT,))
    expected = backward(leading_by_powers, a)
    scaled, direction = (a * scale).to(device, dtype), normal(a.shape).to(device, dtype)
    close = partial(torch.testing.assert_close, rtol=0, atol=1e4 * torch.finfo(dtype).eps)
    close(backward(leading, scaled).to(a) * scale, expected)
    slope = jvp(leading, (scaled,), (direction * scale,))[1]
    close(slope.to(a) / COUNT, (expected * direction.to(a)).sum() / COUNT)

    a = with_values([*torch.linspace(-1, 0.5, size - 2), 1, 1], batch=(COUNT,))
    scaled = (a * scale).to(device, dtype)
    assert backward(leading, scaled).isnan().all()
    dv = jvp(ckt.eigh, (scaled,), ((direction + direction.mT) * scale,))[1].eigenvectors
    assert dv[..., -2:].isnan().all() and dv[..., :-2].isfinite().all()


@each_type
@pytest.mark.parametrize(("size", "scale"), [(2, 1), (3, 1e-30), (5, 1e30), (16, 1)])
def test_a_split_tie_gives_nan_only_if_the_loss_touches_it(dtype, size, scale):
    check_split_ties("cpu", dtype, size, scale)


@each_type
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_a_small_gap_that_is_resolved_keeps_its_derivatives(dtype, scale):
    gap = 100 * torch.finfo(dtype).eps
    a, direction = scale * with_values([0, 1 - gap, 1], dtype), scale * normal((3, 3)).to(dtype)
    q = torch.linalg.qr(normal((3, 3))).Q.to(dtype)
    turn = q[:, 1] @ (direction + direction.mT) @ q[:, 2] / (gap * scale)
    v, dv = jvp(lambda a: ckt.eigh(a)[1][:, 2], (a,), (direction + direction.mT,))
    torch.testing.assert_close(q[:, 1] @ dv * (q[:, 2] @ v), turn, rtol=0.1, atol=0)
    found = backward(lambda a: ckt.eigh(a)[1][:, 2] @ q[:, 1], a) * (q[:, 2] @ v)
    torch.testing.assert_close((found * (direction + direction.mT)).sum(), turn, rtol=0.1, atol=0)


def test_each_matrix_of_a_batch_has_its_own_scale_and_ties():
    spectra = [1, 2, 3], [1e-30, 2e-30, 3e-30], [1, 3, 3], [0, 0, 0]
    a = torch.stack([*map(with_values, spectra)])
    for found in backward(leading, a), vmap(grad(leading))(a):
        torch.testing.assert_close(
            found[:2], backward(partial(leading, library=torch.linalg), a[:2])
        )
        assert found[2:].isnan().all()


@each_way
def test_pca_of_fewer_points_than_features(way):
    def loss(points, of_gram=False):
        if of_gram:  # The small matrix has the same spectrum, without the zeros.
            w, u = torch.linalg.eigh(points @ points.mT)
            v = points.mT @ u[:, -2:] / w[-2:].sqrt()
        else:
            w, v = ckt.eigh(points.mT @ points)
        return of_projector(v[:, -2:] @ v[:, -2:].mT) + w[-2:].sum() / w.sum()

    points = normal((3, 8))
    expected = backward(partial(loss, of_gram=True), points)
    torch.testing.assert_close(backward(way(loss), points), expected)


@each_hessian
@pytest.mark.parametrize("exact", [False, True])
def test_second_derivatives_of_an_untouched_tie_are_right(hessian, exact):
    a = torch.tensor([0.0, 0, 1, 2]).double().diag() if exact else with_values([0, 0, 1, 2])
    torch.testing.assert_close(hessian(leading)(a), hessian(leading_by_powers)(a))


@each_hessian
def test_second_derivatives_of_an_untied_value_are_right(hessian):
    def largest(a, library=ckt):
        return library.eigvalsh(a + a.mT)[-1].sin()

    nearby = hessian(partial(largest, library=torch.linalg))(with_values([0, 1e-5, 1]))
    torch.testing.assert_close(hessian(largest)(with_values([0, 0, 1])), nearby, rtol=0, atol=1e-3)


@pytest.mark.parametrize("values", [[0, 0, 1], [-1, 0.5, 1]])
def test_third_derivatives(values):
    def slope(a):
        return torch.autograd.grad(leading(a) * ckt.eigvalsh(a + a.mT)[-1], a, create_graph=True)

    a = with_values(values).requires_grad_()
    assert gradcheck(slope, a)
    assert gradgradcheck(slope, a, fast_mode=True)


@each_hessian
@pytest.mark.parametrize("a", [with_values([1, 1, 2]), 2 * torch.eye(3), torch.zeros(3, 3)])
@pytest.mark.parametrize("values_of", [ckt.eigvalsh, lambda a: ckt.eigh(a).eigenvalues])
def test_second_derivatives_of_tied_values_are_nan(hessian, a, values_of):
    assert hessian(lambda a: values_of(a + a.mT).square().sum())(a).isnan().any()


@each_way
@pytest.mark.parametrize("a", [with_values([1, 1, 2]), torch.eye(3)])
def test_tied_values_have_a_gradient_only_if_their_vectors_are_unused(way, a):
    def logarithm(a):
        """At I, it passes no gradient to the vectors, and yet depends on them."""
        values, vectors = ckt.eigh(a)
        return ((vectors * values.log()) @ vectors.mT).sum()

    torch.testing.assert_close(backward(way(lambda a: ckt.eigh(a)[0].square().sum()), a), 2 * a)
    assert backward(way(logarithm), a).isnan().all()


def of_matrix(f, a, library=ckt):
    values, vectors = library.eigh(a)
    return (vectors * f(values)[..., None, :]) @ vectors.mT


@each_way
@pytest.mark.parametrize("values", [[1, 1, 1, 1], [1, 1, 2, 3]])
@pytest.mark.parametrize(
    "loss",
    [
        lambda m: m[0, 1],
        lambda m: m[0, 1] + m[2, 3],
        lambda m: (m - (1 - torch.eye(4))).square().sum(),
        torch.sum,
    ],
)
def test_the_logarithm_at_an_exact_tie_is_nan(way, values, loss):
    a = torch.tensor(values).double().diag()
    assert backward(way(lambda a: loss(of_matrix(torch.log, a))), a).isnan().all()


@pytest.mark.parametrize("values", [[0, 0, 0], [0, 0, 2], [3, 3, 5]])
@pytest.mark.parametrize(
    "loss",
    [
        lambda a, root: of_matrix(lambda w: w - root, a)[0, 1],
        lambda a, root: of_matrix(lambda w: w - root, a)[0].sum(),
        lambda a, root: of_matrix(lambda w: (w - root).log1p(), a).sum(),
        lambda a, root: ((v := ckt.eigh(a)[1]) * (ckt.eigvalsh(a) - root) @ v.mT)[0, 1],
    ],
)
def test_a_function_with_a_root_at_an_exact_tie_is_nan(values, loss):
    a = torch.tensor(values).double().diag()
    assert backward(partial(loss, root=values[0]), a).isnan().all()


@each_way
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_pca_with_explained_variance_at_an_exact_tie(way, ridge):
    def loss(a):
        w, v = ckt.eigh(a)
        return v[0, -1] ** 2 + v[2, -1] * v[3, -1] + w[-1] / w.sum()

    w = torch.tensor([0, 0, 1, 2]).double() + ridge
    expected = (torch.eye(4).to(w)[3] / w.sum() - w[-1] / w.sum() ** 2).diag()
    expected[2, 3] = expected[3, 2] = 0.5
    torch.testing.assert_close(backward(way(loss), w.diag()), expected)


@each_way
def test_a_loss_on_untied_vectors_alone_ignores_an_exact_tie_at_1(way):
    a = torch.tensor([1, 1, 2]).double().diag()
    torch.testing.assert_close(backward(way(leading), a), backward(leading_by_powers, a))


@pytest.mark.parametrize(("size", "decay"), [(64, 1), (128, 0.5), (256, 0.5)])
def test_whitening_of_a_graded_covariance_in_float32(size, decay):
    def loss(a, library=ckt):
        return (of_matrix(torch.rsqrt, a, library) * normal((size, size)).to(a)).sum()

    x = (normal((3, 4 * size, size)) / torch.arange(1, size + 1) ** decay).float()
    a = x.mT @ x / (4 * size)
    expected = backward(partial(loss, library=torch.linalg), a.double())
    errors = (backward(loss, a) - expected).norm(dim=(1, 2)) / expected.norm(dim=(1, 2))
    assert errors.max() < 1e-4


def split_ties(size, dtype, count):
    """Matrices that were computed in their own type, and the places of their tied values."""
    q = torch.linalg.qr(normal((count, size, size))).Q.to(dtype)
    pairs = torch.linspace(-1, 0.5, size // 2, dtype=dtype).repeat_interleave(2)
    null = torch.linspace(0.8, 1, size, dtype=dtype) * (torch.arange(size) > 1)
    for values, places in (pairs, slice(None)), (null, slice(2)):
        a = q * values @ q.mT
        yield a, places
        yield q.mT @ a @ q, places
    x = normal((count, 256, size)).to(dtype) * null @ q.mT
    yield x.mT @ x, slice(2)


@each_type
@pytest.mark.parametrize(("size", "count"), [(4, 2000), (16, 200), (128, 4)])
def test_the_ties_that_rounding_splits_are_noticed(dtype, size, count):
    for a, places in split_ties(size, dtype, count):
        tied = eigh_derivatives.EighDerivatives(a, *ckt.eigh(a), ())._tied()
        assert tied[..., places].all()


@pytest.mark.parametrize(("size", "count"), [(4, 400), (24, 20), (64, 4)])
def test_the_ties_that_the_emulated_kernel_splits_are_noticed(size, count, monkeypatch):
    error = eigh_derivatives._solver_error(
        SimpleNamespace(is_cuda=True, dtype=torch.float32, shape=(size,))
    )
    monkeypatch.setattr(eigh_derivatives, "_solver_error", lambda w: error)
    for a, places in split_ties(size, torch.float32, count):
        factors = map(torch.tensor, emulate(ck.eigh, a.numpy()))
        assert eigh_derivatives.EighDerivatives(a, *factors, ())._tied()[..., places].all()


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 1, 1)])
def test_matrices_with_no_pair_of_values(shape):
    found = backward(lambda a: sum(map(torch.sum, ckt.eigh(a))), torch.ones(shape))
    torch.testing.assert_close(found, torch.ones(shape))
