"""The modules of one and three spatial axes, and `convert`, beside PyTorch's own."""

import copy
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import convkern.torch as ckt
from tests.frameworks.models import gradients
from tests.rank_cases import RANKS
from tests.unit.test_ranks_on_cpu import check_is_a_plain_function, check_names_the_right_function

each_rank = pytest.mark.parametrize("rank", RANKS)


def twins(kind, rank, *args, **settings):
    """A converted module and the original, in float64."""
    theirs = getattr(nn, f"{kind}{rank}d")(*args, **settings, dtype=torch.float64)
    with warnings.catch_warnings(action="error"):
        ours = ckt.convert(copy.deepcopy(theirs))
    assert type(ours) is getattr(ckt, f"{kind}{rank}d")
    return ours, theirs


def images(rank, channels=4):
    return torch.randn(2, channels, *(5, 6, 7)[:rank], dtype=torch.float64)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@each_rank
@pytest.mark.parametrize("padding", [(2, 0, 1), "same", "valid"])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_every_padding_mode(mode, padding, rank):
    padding = padding if isinstance(padding, str) else padding[:rank]
    ours, theirs = twins("Conv", rank, 4, 6, (2, 3, 4)[:rank], 1, padding, padding_mode=mode)
    x = images(rank)
    for each in x, x, x[0]:
        torch.testing.assert_close(gradients(ours, each), gradients(theirs, each))


@each_rank
def test_a_transposed_module_takes_an_output_size(rank):
    ours, theirs = twins("ConvTranspose", rank, 4, 6, 3, stride=3, groups=2)
    x, size = images(rank), (16, 20, 21)[:rank]
    for each in x, x[0]:
        torch.testing.assert_close(ours(each, output_size=size), theirs(each, output_size=size))


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("channels", [1, 4])
def test_a_transposed_signal_gives_the_strides_of_pytorch(kind, channels):
    ours, theirs = (each.float() for each in twins(kind, 1, channels, 6, 3))
    x = torch.randn(2, 9, channels).mT
    for _ in range(3):
        torch.testing.assert_close(ours(x), theirs(x), check_stride=True)


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
def test_a_function_keeps_the_memory_order_of_a_signal(name, channels):
    x = torch.ones(2, 9, channels)
    w = torch.ones(4, 3, channels) if name == "conv1d" else torch.ones(channels, 3, 4)
    assert getattr(ckt, name)(x, w, layout="NWC").is_contiguous()
    assert getattr(ckt, name)(x.mT, w.mT).mT.is_contiguous()


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(("x_last", "w_last"), [(False, False), (True, False), (False, True)])
def test_the_memory_orders_of_a_volume_follow_pytorch(kind, x_last, w_last):
    """In float32, as PyTorch's CPU kernels for float64 ignore the order."""
    order = torch.channels_last_3d if w_last else torch.contiguous_format
    ours, theirs = (each.float().to(memory_format=order) for each in twins(kind, 3, 4, 6, 3))
    x = images(3).float()
    x = channels_last(x) if x_last else x
    for _ in range(3):
        y = ours(x)
        (dw,) = torch.autograd.grad(y.square().sum(), ours.weight)
        assert (y.stride(), dw.stride()) == (theirs(x).stride(), ours.weight.stride())


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_over_channels_last_images(rank):
    ours, theirs = twins("Conv", rank, 4, 6, 3)
    x = channels_last(images(rank))[:, None]
    torch.testing.assert_close(torch.vmap(ours)(x), torch.vmap(theirs)(x))


def check_repeated_calls_under_autocast(rank, device):
    """They take the shortcut, and give the bits of the first."""
    ours, theirs = (each.to(device) for each in twins("Conv", rank, 4, 8, 3, 2, 1))
    x = images(rank).to(device)
    ours, expected = ours.float(), gradients(theirs, x)
    with torch.autocast(device, torch.bfloat16):
        first, *later = (gradients(ours, x.float()) for _ in range(4))
        assert ours(x.float()).grad_fn.name() == "ConvolutionBackward"
    assert [each.dtype for each in first] == [torch.bfloat16, torch.float32, torch.float32]
    torch.testing.assert_close(later, [first] * 3, rtol=0, atol=0, check_stride=True)
    for found, exact in zip(first, expected, strict=True):
        assert (found - exact).norm() < 0.02 * exact.norm()


@each_rank
def test_repeated_calls_under_autocast(rank):
    check_repeated_calls_under_autocast(rank, "cpu")


def test_the_shortcut_of_one_rank_is_not_taken_for_another():
    x, w = torch.ones(2, 2, 5), torch.ones(2, 2, 3)
    assert [ckt.conv1d(x, w).shape for _ in range(2)] == [(2, 2, 3)] * 2
    with pytest.raises(ValueError, match="conv1d takes"):
        ckt.conv2d(x, w)


@each_rank
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_a_module_can_be_made_pickled_and_parametrized(kind, rank):
    ours, theirs = (getattr(each, f"{kind}{rank}d")(4, 6, 3, 2).double() for each in (ckt, nn))
    ours.load_state_dict(theirs.state_dict())
    x = images(rank)
    expected = theirs(x)
    for each in pickle.loads(pickle.dumps(ours)), ckt.convert(parametrizations.weight_norm(theirs)):
        assert isinstance(each, type(ours))
        torch.testing.assert_close(each(x), expected)


@pytest.mark.parametrize("name", ["conv{}d", "conv_transpose{}d"])
def test_the_functions_of_each_rank(name):
    check_names_the_right_function(ckt, name, torch.ones)
    for rank in RANKS:
        check_is_a_plain_function(ckt, name, rank)
