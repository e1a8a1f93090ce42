"""Losses on the factors of `convkern.torch` or `torch.linalg` that have one right value."""

import torch


def normal(shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def gradient(loss, library, a):
    """The loss of each matrix, and the gradient of their sum."""
    a = a.detach().requires_grad_()
    losses = loss(library, a)
    return losses.detach(), *torch.autograd.grad(losses.sum(), a)


def _of_eigh(library, a):
    values, vectors = library.eigh(a, "U")
    return (vectors * values.sin()[..., None, :] @ vectors.mT).exp().sum((-2, -1))


def _of_eigvalsh(library, a):
    return library.eigvalsh(a).cumsum(-1).sin().sum(-1)


def _of_qr(mode):
    return lambda library, a: sum(each.exp().sum((-2, -1)) for each in library.qr(a, mode))


def _of_r(library, a):
    r = library.qr(a).R if library is torch.linalg else library.qr(a, "r")
    return r.exp().sum((-2, -1))


CASES = {
    "eigh": (_of_eigh, (2, 3, 3)),
    "eigvalsh": (_of_eigvalsh, (2, 1, 3, 3)),
    "tall qr": (_of_qr("reduced"), (2, 4, 3)),
    "wide qr": (_of_qr("complete"), (2, 4)),
    "r": (_of_r, (2, 3, 2)),
}
