"""`convkern.dask` with NumPy chunks, in this process."""

import importlib
import sys
from itertools import combinations, pairwise, product

import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import convkern as ck
import convkern.dask as ckd
from convkern.dask.halos import strips
from convkern.ops.conv.layouts import layouts_of
from convkern.ops.conv.windows import Window
from convkern.tuning.options import current_options
from tests.dask_cases import check, random_chunks
from tests.unit.test_ranks_on_cpu import check_is_a_plain_function, check_names_the_right_function

X, W = da.ones((2, 3, 12, 12), chunks=(1, 3, 5, 6)), np.ones((4, 3, 3, 3))
DY = da.ones((2, 4, 10, 10))


def pixels(window, first=0):
    """Those under each tap of each output, counted from `first`, or None in the padding."""
    grid = product(range(window.outputs), range(window.taps))
    places = (o * window.stride + tap * window.dilation - window.padding[0] for o, tap in grid)
    return [first + place if 0 <= place < window.size else None for place in places]


def test_strips_see_the_pixels_that_the_whole_sees():
    size = 6
    cuts = [cut for count in (0, 1, 2, 5) for cut in combinations(range(1, size), count)]
    for taps, stride, dilation, *padding in product((1, 2, 3), (1, 2, 7), (1, 3), *[(0, 1, 8)] * 2):
        whole = Window(size, taps, stride, dilation, tuple(padding))
        for cut in cuts if whole.outputs > 0 else []:
            seen = []
            for strip in strips(whole, [b - a for a, b in pairwise([0, *cut, size])]):
                part = Window(strip.stop - strip.start, taps, stride, dilation, strip.padding)
                assert part.size > 0
                assert part.outputs == strip.outputs > 0
                seen += pixels(part, strip.start)
            assert seen == pixels(whole), (whole, cut)


@pytest.mark.parametrize(("rank", "seed"), [*product([2], range(24)), *product([1, 3], range(6))])
def test_random_layers_and_chunks(rank, seed):
    random = np.random.default_rng(seed)
    groups, layout = int(random.integers(1, 3)), layouts_of(rank)[seed % 2]
    x = random.standard_normal((2, 2 * groups, *random.integers(10, 15, rank)))
    w = random.standard_normal((4, 2, *random.integers(1, 5, rank)))
    if layout.endswith("C"):
        x, w = np.moveaxis(x, 1, -1), np.moveaxis(w, 1, -1)
    x = x[0] if seed % 5 == 0 else x
    paddings = ["same", "full", "valid", *[random.integers(8, size=(rank, 2)).tolist()] * 2]
    check(
        *(x, w, random_chunks(random, x.shape)),
        stride=random.integers(1, 5, rank).tolist(),
        padding=paddings[random.integers(5)],
        dilation=random.integers(1, 4, rank).tolist(),
        groups=groups,
        layout=layout,
    )


def test_an_empty_batch():
    check(np.ones((0, 3, 12, 12)), W, 5)


def test_same_padding_keeps_the_chunks():
    y = ckd.conv2d(X, da.from_array(W, 2), padding="same", dilation=2)
    assert y.chunks == ((1, 1), (4,), *X.chunks[2:])
    assert y.blocks[0, 0, 2, 1].compute().shape == (1, 4, 2, 6)


def test_a_chunk_reads_only_its_neighbours():
    read = set()

    def source(block, block_id):
        read.add(block_id)
        return block

    x = da.ones((1, 3, 40, 40), chunks=10).map_blocks(source, meta=np.empty((0,) * 4))
    ckd.conv2d(x, W, padding=1).blocks[0, 0, 0, 3].compute()
    assert read == {(0, 0, row, column) for row in (0, 1) for column in (2, 3)}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_terms_neither_overflow_nor_cancel(dtype):
    x = np.array([[512, 1], [-512, 0]], dtype).reshape(2, 1, 1, 2)
    dy = np.array([[512, 3], [512, 0]], dtype).reshape(2, 1, 1, 2)
    dw = ckd.conv2d_grad_weight(da.from_array(x, (1, 1, 1, 2)), (1, 1, 1, 1), dy).compute()
    assert (dw.dtype, dw.item()) == (dtype, 3)


@pytest.mark.parametrize(
    ("name", "arguments"), [("conv2d", (X, W)), ("conv2d_grad_weight", (X, W.shape, DY))]
)
def test_options_are_those_of_the_call(monkeypatch, name, arguments):
    seen, function, lazy = set(), getattr(ck, name), getattr(ckd, name)
    monkeypatch.setattr(ck, name, lambda *a, **k: seen.add(current_options()) or function(*a, **k))
    with ck.options(workspace_limit=7):
        first, second = lazy(*arguments), lazy(*arguments, precision="ieee")
    assert not seen
    da.compute(first, second)
    assert {(each.workspace_limit, each.precision) for each in seen} == {(7, None), (7, "ieee")}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ckd.conv2d(X, W, stride=0), ValueError, "stride must be at least 1"),
        (lambda: ckd.conv2d(X, W, layout="HW"), ValueError, "layout must be one of"),
        (lambda: ckd.conv2d(X, W, precision="x"), ValueError, "precision must be one of"),
        (lambda: ckd.conv2d(X, W, np.ones(3)), ValueError, r"bias must have shape \(4,\)"),
        (lambda: ckd.conv2d(X, W.astype("f4")), TypeError, "w has dtype float32"),
        (lambda: ckd.conv2d(X, W.tolist()), TypeError, "w must be a Dask, NumPy or CuPy array"),
        (lambda: ckd.conv2d(X[X[:, 0, 0, 0] > 0], W), ValueError, "x has chunks of unknown size"),
        (lambda: ckd.conv2d_grad_weight(X, W.shape, X), ValueError, "dy must have shape"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", ["conv{}d", "conv{}d_grad_weight"])
def test_the_functions_of_each_rank(name):
    check_names_the_right_function(ckd, name)
    check_is_a_plain_function(ckd, name, 3)


def test_with_no_dask_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.array", None)
    monkeypatch.delitem(sys.modules, "convkern.dask")
    with pytest.raises(ImportError, match=r"convkern\[dask\]"):
        importlib.import_module("convkern.dask")
