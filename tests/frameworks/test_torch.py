"""`convkern.torch` on the CPU, beside PyTorch's own functions."""

from functools import partial
from threading import Thread

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import convkern as ck
import convkern.torch as ckt
from convkern.ops import dispatch
from convkern.tuning.options import Options

X, W, B = (2, 4, 5, 4), (6, 2, 3, 2), (6,)


def tensors(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, dtype=dtype, generator=generator).requires_grad_() for s in shapes]


def same_settings(name, shapes, **settings):
    theirs = getattr(torch if name == "matmul" else functional, name)
    return partial(getattr(ckt, name), **settings), partial(theirs, **settings), shapes


def fused(x, w, bias, residual):
    return ckt.conv2d(x, w, bias, 2, "same", layout="NHWC", residual=residual, activation="gelu")


def unfused(x, w, bias, residual):
    x = functional.pad(x.permute(2, 0, 1), (0, 1, 1, 1))
    y = functional.conv2d(x, w.permute(0, 3, 1, 2), bias, 2)
    return functional.gelu(y.permute(1, 2, 0) + residual)


CASES = {
    "conv2d": same_settings("conv2d", (X, W, B), stride=(2, 1), padding=1, groups=2),
    "dilated": same_settings("conv2d", (X[1:], W), dilation=2, padding=(0, 1), groups=2),
    "conv1d": same_settings("conv1d", ((2, 4, 7), (6, 4, 3), B), stride=2, padding=1),
    "conv3d": same_settings(
        "conv3d", ((*X, 3), (*W, 2), B), stride=(2, 1, 2), padding=(1, 0, 2), groups=2
    ),
    "transposed signal": same_settings(
        "conv_transpose1d", ((6, 3), W[:3], (2,)), dilation=3, padding=1, output_padding=2
    ),
    "transposed volume": same_settings(
        "conv_transpose3d", ((2, 6, 2, 3, 2), (*W, 2), (2,)), stride=2, output_padding=(1, 0, 1)
    ),
    "fused": (fused, unfused, ((5, 4, 2), (3, 3, 3, 2), (3,), (3, 2, 3))),
    "transposed": same_settings(
        "conv_transpose2d", ((2, 6, 2, 3), W, (4,)), stride=2, padding=1, output_padding=1, groups=2
    ),
    "output padding past the stride": same_settings(
        "conv_transpose2d", ((1, 6, 2, 3), W, (2,)), dilation=3, padding=1, output_padding=2
    ),
    "matmul": same_settings("matmul", ((2, 1, 3, 4), (3, 4, 2))),
    "batch by matrix": same_settings("matmul", ((2, 3, 4), (4, 2))),
    "vector by batch": same_settings("matmul", ((4,), (2, 4, 3))),
}
each_case = pytest.mark.parametrize(("ours", "theirs", "shapes"), CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def results(function, inputs):
    y = function(*inputs)
    return y, *torch.autograd.grad(y.square().sum() + y.sum(), inputs)


@each_case
def test_results_and_gradients_are_pytorchs(ours, theirs, shapes):
    inputs = tensors(*shapes)
    torch.testing.assert_close(results(ours, inputs), results(theirs, inputs))
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs), theirs(*inputs))


@each_case
def test_first_and_second_derivatives_in_both_modes(ours, theirs, shapes):
    assert gradcheck(ours, tensors(*shapes), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(ours, tensors(*shapes), check_fwd_over_rev=True, fast_mode=True)


@each_case
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_function_transforms(ours, theirs, shapes):
    first, *rest = inputs = tuple(each.detach() for each in tensors(*shapes))

    def transformed(function):
        def loss(x):
            return function(x, *rest).square().sum()

        with torch.no_grad():
            return (
                torch.func.jvp(function, inputs, inputs),
                torch.func.vmap(torch.func.grad(loss))(torch.stack([first, -2 * first])),
                torch.func.jvp(torch.func.grad(loss), (first,), (first,)),
            )

    torch.testing.assert_close(transformed(ours), transformed(theirs))


@pytest.mark.parametrize("name", ["dilated", "transposed", "batch by matrix"])
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_hessian_is_right_and_nested_forward_mode_raises(name):
    *functions, shapes = CASES[name]
    first, *rest = (each.detach() for each in tensors(*shapes))
    ours, theirs = (lambda x, f=f: f(x, *rest).sin().sum() for f in functions)
    torch.testing.assert_close(torch.func.hessian(ours)(first), torch.func.hessian(theirs)(first))
    with pytest.raises(NotImplementedError, match="within forward mode"):
        torch.func.jacfwd(torch.func.jacfwd(ours))(first)


def test_the_bare_operator_is_right_or_raises_in_forward_mode():
    a, b = (each.detach() for each in tensors((3, 4), (4, 2)))

    def bare(a):
        return torch.ops.convkern.matmul(a, b, *Options())

    with forward_ad.dual_level():
        torch.testing.assert_close(
            forward_ad.unpack_dual(bare(forward_ad.make_dual(a, a)))[1], a @ b
        )
    with pytest.raises(NotImplementedError, match="cannot differentiate"):
        torch.func.jvp(bare, (a,), (a,))


@each_case
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_whole_graph_compiles(ours, theirs, shapes, dynamic):
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    inputs = tensors(*shapes)
    torch.testing.assert_close(results(compiled, inputs), results(theirs, inputs))


def flops(function, *arguments):
    with FlopCounterMode(display=False) as counter:
        function(*arguments)
    return counter.get_total_flops()


@pytest.mark.parametrize("name", [name for name in CASES if "vector" not in name])
def test_flops_are_counted_as_pytorchs_are(name):
    ours, theirs, shapes = CASES[name]
    inputs = tensors(*shapes)
    for _ in range(3):
        assert flops(ours, *inputs) == flops(theirs, *inputs) > 0
        assert flops(results, ours, inputs) == flops(results, theirs, inputs)
        results(ours, inputs)  # Unwatched, which opens the shortcut.


def test_a_product_with_a_vector_counts_as_one_with_a_matrix():
    assert flops(ckt.matmul, *tensors((3, 4), (4,))) == 2 * 3 * 4


GEOMETRY = [2, 1], [1, 0, 1, 1], [1, 1], 2
OPERATORS = {
    "conv2d": ((X, W, B, (2, 6, 2, 5)), (None, True, *GEOMETRY)),
    "conv_transpose2d": (((2, 6, 2, 5), W, (4,)), ([*X], True, *GEOMETRY)),
    "conv2d_grad_weight": ((X, (2, 6, 2, 5)), ([*W], False, *GEOMETRY)),
    "conv1d": ((X[:3], W[:3], B, (2, 6, 2)), (None, True, [2], [1, 0], [1], 2)),
    "conv3d_grad_weight": (
        ((*X, 2), (2, 6, 3, 3, 1)),
        ([*W, 2], True, [1] * 3, [0] * 6, [1] * 3, 2),
    ),
    "matmul": (((2, 3, 4), (4, 5)), ()),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name):
    shapes, settings = OPERATORS[name]
    arguments = *tensors(*shapes), *settings, *Options()
    verdicts = torch.library.opcheck(getattr(torch.ops.convkern, name).default, arguments)
    assert set(verdicts.values()) == {"SUCCESS"}


@pytest.mark.parametrize("x_last", [False, True])
@pytest.mark.parametrize("w_last", [False, True])
def test_memory_orders_follow_pytorch(x_last, w_last):
    orders = {False: torch.contiguous_format, True: torch.channels_last}
    x, w = (
        t.contiguous(memory_format=orders[last])
        for t, last in zip(tensors(X, W), (x_last, w_last), strict=True)
    )
    y, dx, dw = results(partial(ckt.conv2d, groups=2), (x, w))
    assert y.stride() == functional.conv2d(x, w, groups=2).stride()
    assert (dx.stride(), dw.stride()) == (x.stride(), w.stride())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    ours, theirs, shapes = CASES["conv2d"]
    inputs = tensors(*shapes, dtype=torch.float32)
    with torch.autocast("cpu", dtype):
        found, expected = results(ours, inputs), results(theirs, inputs)
        assert ours(*tensors(*shapes)).dtype == torch.float64
    assert [each.dtype for each in found] == [dtype, *[torch.float32] * 3]
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.5)


@pytest.mark.parametrize("compiled", [False, True])
def test_options_of_the_forward_call_hold_in_the_backward_pass(monkeypatch, compiled):
    seen, run = [], dispatch.run
    monkeypatch.setattr(
        dispatch, "run", lambda call, options: seen.append(options) or run(call, options)
    )
    function, _, shapes = CASES["conv2d"]
    function = (
        torch.compile(function, fullgraph=True, backend="aot_eager") if compiled else function
    )
    for changes in ({}, {"precision": "ieee", "workspace_limit": 5}, {"precision": "tf32"}, {}):
        seen.clear()
        with ck.options(**changes):
            y = function(*tensors(*shapes))
        backward = Thread(target=y.sum().backward)
        backward.start()
        backward.join()
        assert len(seen) >= 3 and set(seen) == {Options(**changes)}


def ones(*shape, **settings):
    return torch.ones(shape, **settings)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: ckt.matmul(ones(2, dtype=torch.int32), ones(2)),
            TypeError,
            "a has dtype torch.int32",
        ),
        (lambda: ckt.matmul(ones(2), ones(2).double()), TypeError, "b is torch.float64 on cpu"),
        (
            lambda: ckt.matmul(ones(2), ones(2, device="meta")),
            TypeError,
            "b is torch.float32 on meta",
        ),
        (lambda: ckt.matmul(ones(2, 2).to_sparse(), ones(2)), TypeError, "sparse"),
        (
            lambda: ckt.matmul(ones(2), ones(2).numpy()),
            TypeError,
            "b must be a tensor, got ndarray",
        ),
        (lambda: ckt.matmul(ones(2, 3), ones(2, 3)), ValueError, r"shape \(2, 3\)"),
        (lambda: ckt.matmul(ones(2), ones(2), precision="high"), ValueError, "precision"),
        (lambda: ckt.conv2d(ones(*X), ones(*W)), ValueError, "groups=1"),
        (
            lambda: ckt.conv2d(ones(*X), ones(*W), ones(5), groups=2),
            ValueError,
            "bias must have shape",
        ),
        (lambda: ckt.conv2d(ones(*X), ones(*W), stride=0, groups=2), ValueError, "stride"),
        (lambda: ckt.conv2d(ones(*X), ones(*W), groups=2, activation="tanh"), ValueError, "tanh"),
        (lambda: ckt.conv2d(ones(4, 4), ones(*W)), ValueError, "x must have 3 or 4 axes"),
        (lambda: ckt.conv_transpose2d(ones(*X), ones(*W)), ValueError, "does not fit the 4 of x"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
