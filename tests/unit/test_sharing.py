"""Earlier calls decide how much is compiled, and never how a call sums."""

import pytest

from convkern.arch.target import H100, TARGETS
from convkern.jit.render import render
from convkern.layers import ConvLayer
from convkern.layers.layer import placeholder
from convkern.tuning import heuristic, sharing
from convkern.tuning.options import Options

SQUARES = [(1 + 7 * i % 32, 8 + i, 8 + i) for i in range(200)]
OBLONGS = [(1 + 7 * i % 16, 8 + i // 2, 8 + 13 * i % 100) for i in range(200)]
DENSE, STEM = dict(c=64, k=64, r=3, s=3, pad=1), dict(c=3, k=64, r=3, s=3, pad=1, stride=2)
STRIDED = dict(c=256, k=64, r=3, s=3, pad=1, stride=2)
POINTWISE, DEPTHWISE = dict(c=256, k=512, r=1, s=1), DENSE | dict(groups=64)
FORMS = [
    ("float32", "NCHW", "auto"),
    ("float32", "NCHW", "ieee"),
    ("bfloat16", "NCHW", "auto"),
    ("bfloat16", "NHWC", "auto"),
]


@pytest.fixture(autouse=True)
def _no_sizes_seen(monkeypatch):
    monkeypatch.setattr(sharing, "_records", {})


def choices(layer, sizes, form, direction="forward", target=H100, **options):
    dtype, layout, precision = form
    for n, h, w in sizes:
        call = ConvLayer(n=n, h=h, w=w, **layer).call(
            placeholder, dtype=dtype, layout=layout, direction=direction
        )
        problem = call.prepared().describe().problem
        yield heuristic.choose(problem, target, Options(precision=precision, **options))


def kernels(chosen):
    return {render(launch).source for _, program in chosen for launch in program.launches}


@pytest.mark.parametrize("target", [H100, TARGETS[80]], ids=lambda target: target.name)
@pytest.mark.parametrize("layer", [DENSE, STEM, STRIDED], ids=["dense", "stem", "strided"])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_one_layer_at_200_sizes_has_at_most_25_kernels(form, layer, target):
    assert len(kernels(choices(layer, SQUARES, form, target=target))) <= 25


@pytest.mark.parametrize("direction", ["grad-input", "grad-weight"])
@pytest.mark.parametrize(
    "layer", [DENSE, STRIDED, POINTWISE, DEPTHWISE], ids=["dense", "strided", "1x1", "depthwise"]
)
@pytest.mark.parametrize("form", FORMS[::3], ids=str)
def test_so_has_each_of_its_gradients(form, layer, direction):
    assert len(kernels(choices(layer, OBLONGS, form, direction))) <= 25


def test_so_has_a_layer_that_is_wide_enough_for_winograd():
    chosen = [*choices(DENSE | dict(c=512, k=512), OBLONGS, FORMS[0])]
    assert {"gather", "winograd"} <= {algorithm.name for algorithm, _ in chosen}
    assert len(kernels(chosen)) <= 25


@pytest.mark.parametrize("direction", ["forward", "grad-input", "grad-weight"])
@pytest.mark.parametrize("taps", [7, 31])
@pytest.mark.parametrize("form", FORMS[2:], ids=str)
def test_so_has_a_large_depthwise_filter(form, taps, direction):
    layer = dict(c=128, k=128, r=taps, s=taps, pad=taps // 2, groups=128)
    assert len(kernels(choices(layer, OBLONGS, form, direction))) <= 25


@pytest.mark.parametrize("direction", ["forward", "grad-input", "grad-weight"])
def test_the_sizes_seen_before_change_neither_the_algorithm_nor_its_summation(direction):
    layer, sizes = DENSE | dict(c=32, k=32), [(n, 8, 8) for n in (*range(3, 13), 2)]
    *_, (late, shared) = choices(layer, sizes, FORMS[0], direction)
    sharing._records.clear()
    ((first, own),) = choices(layer, sizes[-1:], FORMS[0], direction)
    assert kernels([(late, shared)]) != kernels([(first, own)])
    assert (late, shared.summation) == (first, own.summation)


def test_shared_kernels_keep_to_the_workspace_limit():
    chosen = choices(DENSE, OBLONGS[:30], FORMS[0], workspace_limit=0)
    assert {program.workspace_bytes for _, program in chosen} == {0}
