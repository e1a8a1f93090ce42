"""`convkern.signal` and `convkern.ndimage` on NumPy arrays, and what they would do on a GPU."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import convkern as ck
from convkern import ndimage, signal
from convkern.arch.target import H100
from convkern.cpu import tiling
from convkern.jit.render import render
from convkern.ops.filter import call, fft
from convkern.ops.filter.signal import Request, direct
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from convkern.tuning.options import Options
from tests import scipy_suite
from tests.filter_cases import CASES, array, random_case


@pytest.mark.parametrize("test", scipy_suite.collected())
def test_scipys_own(test, monkeypatch):
    scipy_suite.run(test, monkeypatch)


@pytest.mark.parametrize("hundred", range(6))
def test_random_cases(hundred):
    for seed in range(100 * hundred, 100 * (hundred + 1)):
        random_case(seed).check()


@pytest.mark.parametrize("name", CASES)
def test_case_in_several_tiles(name, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_ELEMENTS", 2**15)
    CASES[name]().check()


def test_the_fft_gives_the_direct_sum():
    cases = [case for case in map(random_case, range(500)) if "method" in case.settings]
    for case in cases:
        case.settings["method"] = "fft"
        case.check()
    assert len(cases) > 50


def test_a_result_may_take_the_place_of_its_input():
    x, w = array(0, (20, 30), "complex64"), array(1, (3, 4), "complex64")
    expected = scipy.ndimage.convolve(x, w)
    assert ndimage.convolve(x, w, output=x) is x
    np.testing.assert_allclose(x, expected, atol=1e-5)


@pytest.mark.parametrize("axes", [(2, 0), (1, 2), (2, 0, 1), (-2,)])
def test_axes_in_any_order(axes):
    rank = np.size(axes)
    x, w = array(0, (6, 7, 8), "float64"), array(1, (3, 4, 5)[:rank], "float64")
    settings = {"axes": axes, "origin": (1, -1, 0)[:rank]}
    expected = scipy.ndimage.convolve(x, w, **settings)
    np.testing.assert_allclose(ndimage.convolve(x, w, **settings), expected, atol=1e-13)


def test_a_complex_fill_beside_a_real_image():
    arguments = array(0, (5, 6)), array(1, (3, 2), "complex64"), "full", "fill", 2 + 1j
    expected = scipy.signal.correlate2d(*arguments)
    np.testing.assert_allclose(signal.correlate2d(*arguments), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("x", [[[1, np.nan, 2]], [[1, 1, 1], [1, np.nan, 2]]])
def test_a_nan_under_the_fft_is_warned_of(x):
    with pytest.warns(RuntimeWarning, match="direct"):
        signal.convolve(x, [[1, 1]], method="fft")


@pytest.mark.parametrize("hole", [np.nan, np.inf])
@pytest.mark.parametrize(("shape", "taps"), [((301,), (50,)), ((4, 300), (1, 100))])
def test_auto_keeps_a_hole_in_its_window_on_the_host(shape, taps, hole):
    x, w = np.ones(shape), np.ones(taps)
    x.flat[-150] = hole
    expected = scipy.signal.convolve(x, w, method="direct")
    np.testing.assert_array_equal(signal.convolve(x, w), expected)


def test_a_sigma_of_float32_gives_scipys_integers():
    x = np.full(30, 1000, "uint16")
    for sigma in np.linspace(0.4, 4, 20, dtype="float32"):
        expected = scipy.ndimage.gaussian_filter(x, sigma)
        np.testing.assert_array_equal(ndimage.gaussian_filter(x, sigma), expected)


def test_a_list_goes_to_the_gpu_of_the_array(monkeypatch):
    current = [0]

    class OnSecondGpu:
        dtype = np.dtype("float32")

        @property
        @contextmanager
        def device(self):
            current.append(1)
            yield
            current.pop()

    cupy = SimpleNamespace(ndarray=OnSecondGpu, asarray=lambda _: f"on GPU {current[-1]}")
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert call.as_arrays("signal", in1=[1, 2], in2=OnSecondGpu())[0] == "on GPU 1"


def test_a_column_of_a_fits_table():
    table = np.zeros(40, [("flag", "u1"), ("flux", ">f8")])
    table["flux"] = array(0, (40,))
    flux = table["flux"]
    expected = scipy.ndimage.gaussian_filter(flux, 2)
    np.testing.assert_allclose(ndimage.gaussian_filter(flux, 2), expected, atol=1e-14)
    expected = scipy.signal.convolve(flux, flux[:3])
    np.testing.assert_allclose(signal.convolve(flux, flux[:3]), expected, atol=1e-14)


def test_what_is_not_covered_names_cupyx():
    with pytest.raises(AttributeError, match=r"cupyx\.scipy\.ndimage"):
        _ = ndimage.median_filter
    with pytest.raises(AttributeError, match=r"cupyx\.scipy\.signal"):
        _ = signal.lfilter
    with pytest.raises(ImportError, match=r"cupyx\.scipy\.signal"):
        from convkern.signal import lfilter  # noqa: F401
    with pytest.raises(NotImplementedError, match=r"cupyx\.scipy\.signal"):
        signal.convolve(np.ones(3, object), [1])
    with pytest.raises(NotImplementedError, match=r"cupyx\.scipy\.ndimage"):
        ndimage.correlate(np.ones(3, "float16"), [1])


def test_an_empty_image_gives_an_empty_result():
    assert ndimage.gaussian_filter(np.ones((0, 4)), 1).shape == (0, 4)


def same(shape, taps, dtype="float32"):
    x, w = (np.empty(each, dtype) for each in (shape, taps))
    request = Request("same", convolves=True)
    return direct(x, w, request).describe().problem, fft.padded_elements(shape, taps, request)


@pytest.mark.parametrize(
    ("shape", "summed", "transformed"),
    [
        ((4096, 4096), (31, 31), (63, 63)),
        ((256,) * 3, (7,) * 3, (15,) * 3),
        ((2**24,), (1025,), (4097,)),
    ],
)
def test_auto_turns_to_the_fft_for_large_filters(shape, summed, transformed):
    assert not fft.wins(*same(shape, summed), H100, Options())
    assert fft.wins(*same(shape, transformed), H100, Options())
    assert not fft.wins(*same(shape, transformed, "int32"), H100, Options())
    assert not fft.wins(*same(shape, transformed), H100, Options(workspace_limit=0))


def test_images_of_many_sizes_share_a_few_kernels():
    problems = [same((n, n + 40), (5, 5))[0] for n in range(2000, 2400, 28)]
    programs = [heuristic.choose(each, H100, Options())[1] for each in problems]
    assert len({render(each.launches[0]).source for each in programs}) <= len(programs) / 2


@pytest.mark.parametrize(
    ("function", "shape", "taps"),
    [
        (ck.conv1d, (2**24,), (65,)),
        (ck.conv1d, (2**24,), (4097,)),
        (ck.conv2d, (4096, 4096), (15, 15)),
        (ck.conv2d, (4096, 4096), (129, 129)),
        (ck.conv3d, (256,) * 3, (15,) * 3),
    ],
)
def test_a_large_filter_over_one_channel_meets_no_cliff(function, shape, taps):
    x, w = (np.empty((1, 1, *each), "float32") for each in (shape, taps))
    problem = call_of(function, x, w, padding="same").describe().problem
    algorithm = heuristic.favourite(problem, H100, Options(precision="auto"))
    assert algorithm.name == "stencil"
    assert problem.flops / algorithm.estimate(problem, H100) > 30e12
