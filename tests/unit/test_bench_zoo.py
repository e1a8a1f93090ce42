"""The zoo's layers, and how they are drawn."""

from collections import Counter
from dataclasses import replace

from bench import zoo
from bench.experiments import AWKWARD, DENSE, EXPERIMENTS, names
from bench.rows import Row
from bench.zoo.sampling import geometry, kind, sample
from convkern.layers import ConvLayer, named_layer

FITTED, UNFITTED = ([*zoo.half(name).values()] for name in zoo.HALVES)


def test_no_layer_comes_twice_or_from_a_suite_at_any_batch():
    distinct = {*map(geometry, FITTED + UNFITTED)}
    assert len(distinct) == len(FITTED + UNFITTED) >= 300
    assert distinct.isdisjoint(map(geometry, DENSE + AWKWARD))


def test_the_halves_have_the_same_batches_and_kinds():
    for half in (FITTED, UNFITTED):
        assert Counter(layer.n for layer in half) == dict.fromkeys(zoo.BATCHES, len(half) // 4)
    fitted, unfitted = (Counter(map(kind, half)) for half in (FITTED, UNFITTED))
    assert len(fitted) == 8
    assert all(abs(fitted[name] - unfitted[name]) <= 1 for name in fitted)


def test_sampling_repeats_and_skips_what_is_taken():
    layers = [ConvLayer(n=1, c=c, h=7, w=7, k=8, r=1, s=1) for c in range(4, 12)]
    models = [("a", layers), ("b", [*layers, replace(named_layer("stem"), n=1)])]
    assert sample(models) == sample(models)
    assert sorted(layer.c for layer in sample(models)) == [*range(4, 12)]


def test_the_experiments_judge_the_unfitted_half():
    experiment = EXPERIMENTS["zoo-bf16-dw"]
    assert experiment.layers == UNFITTED
    pairs = zip(names(UNFITTED), (0.5, 1, 4, 8), strict=False)
    rows = [Row(name, seconds=1, peer_seconds=ratio) for name, ratio in pairs]
    assert [round(figure.read(rows).value, 9) for figure in experiment.figures] == [2, 0.5, 0.75]


def test_tracing_keeps_what_a_layer_file_can_describe():
    from torch import nn

    from bench.tracing import convolutions

    def model():
        uneven, transposed = nn.Conv2d(8, 8, (1, 3), padding=(0, 1)), nn.ConvTranspose2d(8, 4, 1)
        last = nn.Conv2d(4, 8, 3, padding="same", dilation=2, groups=4, bias=False)
        extra = nn.ConvTranspose2d(8, 8, 3, 2, output_padding=1)
        return nn.Sequential(
            nn.Conv2d(3, 8, 2, 2),
            uneven,
            transposed,
            last,
            extra,
            nn.Flatten(2),
            nn.Conv1d(8, 2, 5),
        )

    assert convolutions(model, (2, 3, 8, 12)) == [
        ConvLayer(n=2, c=3, h=8, w=12, k=8, r=2, s=2, stride=2),
        ConvLayer(n=2, c=8, h=4, w=6, k=8, r=1, s=3, pad=(0, 1)),
        ConvLayer(n=2, c=8, h=4, w=6, k=4, r=1, s=1, transposed=True),
        ConvLayer(n=2, c=4, h=4, w=6, k=8, r=3, s=3, pad=2, dilation=2, groups=4),
        ConvLayer(n=2, c=8, w=140, k=2, s=5),
    ]
