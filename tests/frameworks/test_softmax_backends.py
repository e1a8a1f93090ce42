"""Softmax behind PyTorch and JAX on the CPU, beside their own."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import convkern as ck
import convkern.jax as ckj
import convkern.torch as ckt
from convkern.ops import dispatch
from convkern.ops.public import call_of
from convkern.profiler import peers
from convkern.tuning.options import Options
from tests.frameworks.jax_cases import arrays, assert_close, gradients
from tests.softmax_cases import FUNCTIONS, view_case

each_function = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


def logits(*shape):
    generator = torch.Generator().manual_seed(len(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()


def results(function, x):
    """The `dy` of a plain sum has no stride but 0."""
    y, again = (function(x, -1 if x.ndim < 2 else 1) for _ in range(2))
    return y, *torch.autograd.grad(y.square().sum(), x), *torch.autograd.grad(again.sum(), x)


@each_function
@pytest.mark.parametrize(
    "x", [logits(3, 4, 5), logits(3, 4, 5).permute(2, 0, 1)[::2], logits(), logits(0, 3)]
)
def test_results_and_gradients_are_pytorchs(name, x):
    torch.testing.assert_close(results(getattr(ckt, name), x), results(getattr(torch, name), x))


@each_function
def test_first_and_second_derivatives_in_both_modes(name):
    ours = partial(getattr(ckt, name), axis=0)
    assert gradcheck(ours, logits(3, 2), check_forward_ad=True)
    assert gradgradcheck(ours, logits(3, 2), check_fwd_over_rev=True)


@each_function
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_function_transforms(name):
    def hessians(function):
        hessian = torch.func.hessian(lambda x: function(x, 0).sin().sum())
        return torch.func.vmap(hessian)(logits(2, 3, 2).detach())

    torch.testing.assert_close(hessians(getattr(ckt, name)), hessians(getattr(torch, name)))


def test_a_whole_graph_compiles():
    def both(module, x, axis):
        return module.softmax(x, axis) * module.log_softmax(x, -1)

    compiled = torch.compile(partial(both, ckt), fullgraph=True, backend="aot_eager", dynamic=True)
    x = logits(3, 4, 5)
    torch.testing.assert_close(results(compiled, x), results(partial(both, torch), x))


@pytest.mark.parametrize(("name", "count"), [("softmax", 1), ("softmax_grad", 2)])
def test_opcheck(name, count):
    tensors = [logits(4, 3).detach().T.requires_grad_() for _ in range(count)]
    operator = getattr(torch.ops.convkern, name).default
    verdicts = torch.library.opcheck(operator, (*tensors, 1, count == 1, *Options()))
    assert set(verdicts.values()) == {"SUCCESS"}


def test_options_reach_the_backward_pass(monkeypatch):
    run, limits = dispatch.run, []
    monkeypatch.setattr(dispatch, "run", lambda c, o: limits.append(o.workspace_limit) or run(c, o))
    with ck.options(workspace_limit=5):
        y = ckt.softmax(logits(3))
    y[0].backward()
    assert limits == [5, 5]


@each_function
def test_jax_to_second_order_under_jit_and_vmap(name):
    def derivatives(function, x):
        mapped = jax.vmap(partial(function, axis=0), 1)
        return mapped(x), gradients(mapped, 1)(x), jax.jacrev(gradients(function, 1))(x[0])

    (x,), derive = arrays([(4, 3, 5)]), jax.jit(derivatives, static_argnums=0)
    assert_close(derive(getattr(ckj, name), x), derive(getattr(jax.nn, name), x))


@pytest.mark.parametrize(("module", "ones"), [(ckt, torch.ones), (ckj, jnp.ones)])
def test_a_bad_axis_or_type_is_named(module, ones):
    with pytest.raises(ValueError, match=r"axis 2 is out of range for x, of shape \(2, 3\)"):
        module.softmax(ones((2, 3)), 2)
    with pytest.raises(TypeError, match="x has dtype"):
        module.log_softmax(ones(3, dtype=bool))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_profilers_peer_computes_the_same(function):
    arguments = view_case("padded rows", function, float).arguments() | {"axis": 0, "out": None}
    problem = call_of(function, **arguments).describe().problem
    expected = torch.from_numpy(function(**arguments))
    torch.testing.assert_close(peers.prepare(problem, arguments, ())(), expected)
