"""Cases for the SIMT mainloop with specialized warps, which only large problems are offered."""

from functools import partial

from convkern.kernels.gemm import sm90_simt
from tests.gradient_cases import grad_input
from tests.guarded import Placement
from tests.hard_cases import conv2d, matmul, non_finite
from tests.wide_cases import fused

MULTIPROCESSORS = 5


def _product(m, n, k, batch=(), precision="ieee"):
    """Its first matrix lies along M."""
    order = *range(len(batch)), len(batch) + 1, len(batch)
    placements = {"a": Placement(order=order)}
    return matmul((*batch, m, k), (*batch, k, n), placements=placements, precision=precision)


SAME = {"padding": 1, "precision": "ieee"}
SPECIALIZED = {
    "product": partial(_product, 252, 380, 1500),
    "after whole tiles": partial(_product, 500, 508, 600),
    "batched, odd sizes": partial(_product, 131, 257, 203, batch=(3,)),
    "in runs": partial(_product, 72, 140, 4200, precision="auto"),
    "3x3, fused": partial(fused, (4, 64, 17, 17), (132, 64, 3, 3), **SAME),
    "stride 2": partial(conv2d, (6, 32, 29, 29), (60, 32, 3, 3), stride=2, **SAME),
    "non-finite": partial(non_finite, (8, 61, 11, 13), (140, 61, 3, 3), **SAME),
    "dgrad": partial(grad_input, (5, 100, 15, 15), (64, 100, 3, 3), **SAME),
}
"""A pre-pass makes the filters MN-major, which it does only for 1,024 pixels or more."""


def offer_to_any_problem(monkeypatch):
    monkeypatch.setattr(sm90_simt, "FEWEST_PRODUCTS", 1)
    monkeypatch.setattr(sm90_simt, "SHORTEST_K", 1)
    monkeypatch.setattr(sm90_simt, "MOST_PADDING", 100)


def specialized(algorithms):
    """One with each tile, and one with each kind of split."""
    every = [a for a in algorithms if a.name == "simt" and a.tile in sm90_simt.TILES]
    by_split = {(each.split_k > 1, each.stream_k > 0): each for each in reversed(every)}
    return [*dict.fromkeys([*by_split.values(), *{each.tile: each for each in every}.values()])]
