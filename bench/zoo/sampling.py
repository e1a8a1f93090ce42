"""From the layers of many models to the zoo's two halves."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, cycle, product, zip_longest
from random import Random

from bench.zoo import BATCHES, HALVES
from convkern.layers import ConvLayer, suite, suite_names

SIZE, SEED = 352, 0


def sample(models: Iterable[tuple[str, Sequence[ConvLayer]]], size: int = SIZE) -> list[ConvLayer]:
    """Layers that differ in more than their batch, from each other and from the suites'.

    The models take turns to give one. Each is named by its model and its place there.
    """
    random = Random(SEED)
    built_in = (each for name in suite_names() for each in suite(name))
    taken = {geometry(each) for each in built_in if isinstance(each, ConvLayer)}
    offers = []
    for model, layers in models:
        named = [replace(layer, name=f"{model}.{place}") for place, layer in enumerate(layers)]
        offers.append(random.sample(named, len(named)))
    chosen = []
    for layer in filter(None, chain(*zip_longest(*offers))):
        if geometry(layer) not in taken:
            taken.add(geometry(layer))
            chosen.append(layer)
    # Dealt by kind, so that each half and batch gets the same mix.
    dealt = zip(sorted(chosen[:size], key=kind), cycle(product(BATCHES, HALVES)))
    zoo = (replace(layer, n=batch, suite=half) for layer, (batch, half) in dealt)
    return sorted(zoo, key=lambda layer: (layer.suite, layer.name))


def geometry(layer: ConvLayer) -> ConvLayer:
    return replace(layer, suite="", name="", n=1)


def kind(layer: ConvLayer) -> str:
    """The first of these that fits."""
    fits = {
        "patchify": layer.stride == layer.r != 1,
        "stem": layer.c == 3,
        "1x1 image": layer.h == layer.w == 1,
        "depthwise": layer.groups == layer.c,
        "grouped": layer.groups > 1,
        "strided": layer.stride != 1,
        "1x1": layer.r == layer.s == 1,
    }
    return next((name for name in fits if fits[name]), "dense")
