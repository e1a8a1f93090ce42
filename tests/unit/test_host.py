"""The CPU path, through the public functions."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import convkern as ck
from convkern.cpu import tiling
from tests import reference

pytestmark = pytest.mark.filterwarnings("error")

DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
MIB = 2**20


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["whole", "tiled"])
def any_tiling(request, monkeypatch):
    """Runs a test again with tiles so small that small arrays have seams along every axis."""
    if request.param == "tiled":
        monkeypatch.setattr(tiling, "TILE_ELEMENTS", 150)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def normal(rng, shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def whole_numbers(rng, shape, limit=4):
    """Values whose sums are exact in any order."""
    return rng.integers(-limit, limit + 1, shape, np.int16).astype(np.float32)


def random_view(rng, shape, dtype):
    """Random values whose axes are shuffled in memory, and may be sliced or reversed."""
    order = rng.permutation(len(shape))
    steps = [pick(rng, 1, 1, 2, -1) for _ in shape]
    memory = normal(rng, [shape[axis] * abs(steps[axis]) for axis in order], dtype)
    return memory.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


def channels_last(nchw):
    return np.ascontiguousarray(nchw.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def assert_close(actual, expected, dtype):
    """Allows for one rounding to `dtype`, and for summing in float32 or float64."""
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(
        actual.astype(np.float64),
        expected,
        rtol=float(ml_dtypes.finfo(dtype).eps) / 2,
        atol=1e-13 if dtype == np.float64 else 2e-5,
    )


def assert_equal(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)


def random_convolution(rng, dtype):
    """The keyword arguments of a valid call of `conv2d`."""
    groups, channels, filters = rng.integers(1, 4, 3)
    taps, dilation = rng.integers(1, 4, (2, 2))
    sizes = (taps - 1) * dilation + rng.integers(1, 6, 2)
    layout, batch = pick(rng, "NCHW", "NHWC"), pick(rng, (), (1,), (3,))

    def shape(leading, depth, pixels):
        return (*leading, depth, *pixels) if layout == "NCHW" else (*leading, *pixels, depth)

    sides = rng.integers(0, 5, (2, 2)).tolist()
    return {
        "x": random_view(rng, shape(batch, groups * channels, sizes), dtype),
        "w": random_view(rng, shape([groups * filters], channels, taps), dtype),
        "bias": pick(rng, None, random_view(rng, [groups * filters], dtype)),
        "stride": pick(rng, 1, 2, tuple(rng.integers(1, 4, 2))),
        "padding": pick(rng, 0, 1, sides[0], sides, "valid", "same", "full"),
        "dilation": tuple(dilation),
        "groups": groups,
        "layout": layout,
        "activation": pick(rng, None, "relu", "gelu", "silu"),
    }


@pytest.mark.usefixtures("any_tiling")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(25))
def test_random_convolutions(seed, dtype):
    rng = np.random.default_rng([seed, DTYPES.index(dtype)])
    call = random_convolution(rng, dtype)
    shape = reference.conv2d(**call).shape
    residual, out = (pick(rng, None, random_view(rng, shape, dtype)) for _ in range(2))
    y = ck.conv2d(**call, residual=residual, out=out)
    assert out is None or y is out
    assert_close(y, reference.conv2d(**call, residual=residual), dtype)


def test_worked_example_fixes_the_conventions():
    """No flip of the filter, and the odd padding of "same" at the bottom and the right."""
    x, w = np.array([[[1.0, 2], [3, 4]]]), np.array([[[[1.0, 10], [100, 1000]]]])
    for conv2d in (ck.conv2d, reference.conv2d):
        assert conv2d(x, w, padding="same").tolist() == [[[4321, 402], [43, 4]]]


@pytest.mark.parametrize("layout", ["NCW", "NWC"])
@pytest.mark.parametrize(
    ("padding", "sides"),
    [
        (2, (2, 2)),
        ((2,), (2, 2)),
        ((1, 4), (1, 4)),
        (((1, 4),), (1, 4)),
        ("valid", (0, 0)),
        ("same", (1, 2)),
        ("full", (4, 4)),
    ],
)
def test_conv1d(rng, layout, padding, sides):
    x, w, bias = (whole_numbers(rng, shape) for shape in [(2, 4, 12), (6, 2, 3), 6])
    expected = reference.conv2d(x[:, :, None], w[:, :, None], bias, 2, (0, sides), 2, 2)[:, :, 0]
    if layout == "NWC":
        x, w, expected = (array.swapaxes(1, 2).copy() for array in (x, w, expected))
    assert_equal(ck.conv1d(x, w, bias, (2,), padding, 2, 2, layout=layout), expected)
    assert_equal(ck.conv1d(x[1], w, bias, 2, padding, (2,), 2, layout=layout), expected[1])


def test_broadcast_and_offset_views(rng):
    x = np.broadcast_to(whole_numbers(rng, (1, 3, 1, 6)), (2, 3, 5, 6))
    w = whole_numbers(rng, 109)[1:].reshape(4, 3, 3, 3)
    bias, residual = np.broadcast_to(np.float32(2), 4), np.broadcast_to(np.float32(5), (2, 4, 3, 4))
    expected = reference.conv2d(x, w, bias, residual=residual)
    assert_equal(ck.conv2d(x, w, bias, residual=residual), expected)


@pytest.mark.usefixtures("any_tiling")
@pytest.mark.parametrize("overwritten", ["x", "residual"])
def test_convolution_into_one_of_its_inputs(rng, overwritten):
    shapes = {"x": (2, 3, 6, 6), "w": (3, 3, 3, 3), "residual": (2, 3, 6, 6)}
    arrays = {name: whole_numbers(rng, shape) for name, shape in shapes.items()}
    expected = reference.conv2d(**arrays, padding=1)
    ck.conv2d(**arrays, padding=1, out=arrays[overwritten])
    assert_equal(arrays[overwritten], expected)


def test_result_takes_the_memory_order_of_x(rng):
    x, w = normal(rng, (2, 4, 7, 7)), normal(rng, (5, 4, 3, 3))
    assert ck.conv2d(x, channels_last(w)).flags.c_contiguous
    assert ck.conv2d(channels_last(x), w).transpose(0, 2, 3, 1).flags.c_contiguous
    assert ck.conv2d(channels_last(x)[0], w).transpose(1, 2, 0).flags.c_contiguous
    sliced = channels_last(x)[:, ::2, 1:, ::-2]
    assert ck.conv2d(sliced, w[:, :2]).transpose(0, 2, 3, 1).flags.c_contiguous
    assert ck.conv1d(channels_last(x)[:, :, 0], w[:, :, 0]).swapaxes(1, 2).flags.c_contiguous

    x, w = x.transpose(0, 2, 3, 1), w.transpose(0, 2, 3, 1)
    assert ck.conv2d(x.copy(), w, layout="NHWC").flags.c_contiguous
    assert ck.conv2d(x, w, layout="NHWC").transpose(0, 3, 1, 2).flags.c_contiguous


@pytest.mark.parametrize("shape", [(2, 1, 5, 5), (2, 4, 1, 1)])
def test_strides_that_fit_both_orders_give_a_c_contiguous_result(rng, shape):
    x, w = whole_numbers(rng, shape), whole_numbers(rng, (3, shape[1], 2, 2))
    for images in (x, channels_last(x)):
        for layout, axes in [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))]:
            y = ck.conv2d(images.transpose(axes), w.transpose(axes), padding=1, layout=layout)
            assert y.flags.c_contiguous
            assert_equal(y, reference.conv2d(x, w, padding=1).transpose(axes))


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "settings"),
    [
        pytest.param((0, 3, 5, 5), (4, 3, 3, 3), {}, id="no images"),
        pytest.param((2, 3, 5, 5), (0, 3, 3, 3), {}, id="no filters"),
        pytest.param((2, 0, 5, 5), (4, 0, 3, 3), {"groups": 2}, id="no channels"),
        pytest.param((2, 3, 0, 5), (4, 3, 3, 3), {"padding": 2}, id="only padding"),
        pytest.param((65537, 2, 4, 4), (1, 2, 2, 2), {"stride": 2}, id="many images"),
        pytest.param((1, 65537, 3, 3), (65537, 1, 2, 2), {"groups": 65537}, id="many groups"),
        pytest.param((1, 1, 65537, 3), (2, 1, 3, 3), {}, id="many rows"),
        pytest.param((1, 65537, 2, 2), (2, 65537, 2, 2), {}, id="many channels"),
        pytest.param((2, 90, 7, 7), (45, 90, 2, 2), {"stride": 2, "padding": 1}, id="odd channels"),
        pytest.param((1, 2, 4, 4), (2, 2, 3, 3), {"padding": 140}, id="wide padding"),
        pytest.param((1, 2, 4, 4), (2, 2, 3, 3), {"padding": 300, "dilation": 300}, id="dilated"),
        pytest.param((1, 2, 4, 700), (2, 2, 3, 3), {"stride": 300}, id="long stride"),
        pytest.param((1, 2, 5, 200), (2, 2, 3, 131), {"padding": "same"}, id="wide filter"),
        pytest.param((1, 4, 32, 32), (4, 1, 31, 31), {"padding": 15, "groups": 4}, id="depthwise"),
    ],
)
def test_extreme_shapes(rng, x_shape, w_shape, settings):
    x, w, bias = (whole_numbers(rng, shape) for shape in (x_shape, w_shape, w_shape[0]))
    assert_equal(ck.conv2d(x, w, bias, **settings), reference.conv2d(x, w, bias, **settings))


@pytest.mark.usefixtures("any_tiling")
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_non_finite_value_reaches_only_the_sums_that_hold_it(rng, groups, poison):
    x, w = np.zeros((2, 4, 7, 7), np.float32), whole_numbers(rng, (4, 4 // groups, 3, 3), limit=1)
    settings = {"stride": (1, 2), "padding": 2, "dilation": (2, 1), "groups": groups}
    x[1, 2, 3, 4] = 1
    reached = reference.conv2d(x, np.ones_like(w), **settings) > 0
    x[1, 2, 3, 4] = poison
    assert_equal(~np.isfinite(ck.conv2d(x, w, **settings)), reached)


def test_non_negative_inputs_give_no_negative_output(rng):
    x = (normal(rng, (1, 2, 30, 30)) > 2) * np.float32(1e6)
    assert ck.conv2d(x, np.ones((1, 2, 5, 5), np.float32), padding=2).min() == 0


def test_integers_are_exact(rng):
    x, w = whole_numbers(rng, (2, 8, 9, 9), limit=2048), whole_numbers(rng, (4, 8, 3, 3), limit=100)
    assert_equal(ck.conv2d(x, w), reference.conv2d(x, w))
    b = np.arange(46 * 46, dtype=np.float32).reshape(46, 46)
    assert_equal(ck.sgemm(np.eye(46, dtype=np.float32), b), b)


@pytest.mark.usefixtures("any_tiling")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_types_are_summed_in_float32_and_rounded_once(dtype):
    x = np.ones((1, 1, 1, 4097), dtype)  # Neither type can hold the sum, 4097.
    assert ck.conv2d(x, x, np.array([-4096], dtype)).item() == 1
    assert ck.matmul(x.ravel(), x.ravel()).item() == 4096


def test_overflow_gives_infinity_quietly():
    x = np.full((2, 2), 60000, np.float16)
    assert np.isposinf(ck.matmul(x, x)).all()


def activated(values, activation):
    one = np.ones((1, 1, 1), values.dtype)
    return ck.conv1d(values[None], one, activation=activation)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_activations_are_accurate_into_the_tails(activation, dtype):
    info = np.finfo(dtype)
    sizes = np.concatenate([np.linspace(0, 40, 10001), [1e-30, 100, 700, 1e4, info.max]])
    x = np.concatenate([-sizes, sizes]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = reference.ACTIVATIONS[activation](x.astype(np.float64))
    # In the negative tail, rounding an exponent costs either side as many ulps as it is large.
    tolerance = info.eps + np.finfo(np.float64).eps * (4 + 2 * np.clip(x, -40, 0) ** 2)
    error = np.abs(activated(x, activation) - expected)
    assert (error <= tolerance * np.abs(expected) + info.tiny).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_activations_keep_nan_and_infinity(activation, dtype):
    x = np.array([np.nan, np.inf, 0])
    assert_equal(activated(x.astype(dtype), activation).astype(np.float64), x)


@pytest.mark.usefixtures("any_tiling")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((13, 17), (17, 11)),
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((4, 1), (1, 5)),
        ((3, 4, 5), (5, 6)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((0, 4, 5), (1, 5, 6)),
        ((4, 0), (0, 6)),
        ((0,), (0,)),
    ],
)
def test_matmul_follows_numpy(rng, a_shape, b_shape, dtype):
    a, b = random_view(rng, a_shape, dtype), random_view(rng, b_shape, dtype)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    assert_close(ck.matmul(a, b), expected, dtype)
    out = random_view(rng, expected.shape, dtype) if expected.ndim else np.empty((), dtype)
    assert ck.matmul(a, b, out=out) is out
    assert_close(out, expected, dtype)


def test_many_small_products(rng):
    a, b = whole_numbers(rng, (65537, 2, 3)), whole_numbers(rng, (65537, 3, 2))
    assert_equal(ck.matmul(a, b), a @ b)


@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("c_shape", [(5, 7), (7,), (5, 1), ()])
def test_sgemm(rng, trans_a, trans_b, c_shape):
    a, b, c = (whole_numbers(rng, shape) for shape in [(5, 6), (6, 7), c_shape])
    stored = a.T.copy() if trans_a else a, b.T.copy() if trans_b else b
    flags = {"trans_a": trans_a, "trans_b": trans_b}
    assert_equal(ck.sgemm(*stored, **flags), a @ b)
    assert_equal(ck.sgemm(*stored, c, **flags), a @ b + c)
    assert_equal(ck.sgemm(*stored, c, alpha=0.5, beta=-2, **flags), 0.5 * a @ b - 2 * c)


@pytest.mark.usefixtures("any_tiling")
@pytest.mark.parametrize("overwritten", range(3))
def test_sgemm_into_one_of_its_inputs(rng, overwritten):
    a, b, c = arrays = [whole_numbers(rng, (20, 20)) for _ in range(3)]
    expected = a @ b + 3 * c
    ck.sgemm(a, b, c, beta=3, out=arrays[overwritten])
    assert_equal(arrays[overwritten], expected)


def test_sgemm_does_not_read_c_when_beta_is_zero(rng):
    a, c = whole_numbers(rng, (4, 4)), np.full((4, 4), np.nan, np.float32)
    assert_equal(ck.sgemm(a, a, c, beta=0), a @ a)


def test_sgemm_of_no_depth_scales_c(rng):
    a, c = np.empty((4, 0), np.float32), whole_numbers(rng, (4, 4))
    assert_equal(ck.sgemm(a, a.T, c, beta=2), 2 * c)


def temporary_bytes(function, *arguments, **settings):
    """The function's result, and the most memory that it held besides."""
    tracemalloc.start()
    try:
        result = function(*arguments, **settings)
        return result, tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()


def ones(shape):
    """Takes no memory itself, while any copy of it would."""
    return np.broadcast_to(1.0, shape)


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "settings"),
    [
        pytest.param((3000, 16, 16, 16), (1, 16, 4, 4), {"stride": 4}, id="batch"),
        pytest.param((1, 1, 3500, 3500), (1, 1, 2, 2), {"stride": 2}, id="image"),
        pytest.param((1, 1, 1, 5000), (1, 1, 1, 2500), {}, id="taps"),
        pytest.param((1, 3500, 1, 1), (3500, 3500, 1, 1), {}, id="filters"),
        pytest.param((1, 1, 1, 1), (1, 1, 1, 1), {"padding": 800, "activation": "gelu"}, id="gelu"),
    ],
)
def test_convolution_memory_is_bounded(x_shape, w_shape, settings):
    y, used = temporary_bytes(ck.conv2d, ones(x_shape), ones(w_shape), **settings)
    assert used < 64 * MIB
    activation = reference.ACTIVATIONS[settings.get("activation")]
    assert y.max() == pytest.approx(activation(np.prod(w_shape[1:])))


@pytest.mark.parametrize(("setting", "centre"), [("stride", 1), ("dilation", 0)])
def test_vast_padding_takes_no_memory(setting, centre):
    taps = 1 if setting == "stride" else 3
    settings = {"padding": 2**31 - 1, setting: 2**31 - 1}
    y, used = temporary_bytes(ck.conv2d, ones((1, 1, 1)), ones((1, 1, taps, taps)), **settings)
    assert used < MIB
    assert y[0, centre, centre] == y.sum() == 1


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((12_000_000,), (12_000_000,)), ((3500, 3500), (3500, 2)), ((3000, 64, 64), (64, 1))],
)
def test_product_memory_is_bounded(a_shape, b_shape):
    product, used = temporary_bytes(ck.matmul, ones(a_shape), ones(b_shape))
    assert used < 64 * MIB
    assert (product == a_shape[-1]).all()
