"""float64 on tensor cores, between guard bands."""

import pytest

from convkern.kernels.gemm import sm80_mma
from tests.fp64_cases import FP64, ragged_product
from tests.gpu.algorithms import target
from tests.gpu.running import candidates_of, check


@pytest.fixture(autouse=True)
def _has_dmma():
    if not target().features.dmma_lanes:
        pytest.skip("this GPU lacks fast float64 tensor cores")


@pytest.mark.parametrize("name", FP64)
def test_whole_and_split(name):
    case = FP64[name]()
    offered = candidates_of(case).families["Sm80Mma"]
    check(case, {each.split_k > 1: each for each in reversed(offered)}.values())


@pytest.mark.parametrize("tile", sm80_mma.FP64_WARP_TILES, ids=str)
def test_a_whole_tile(tile, monkeypatch):
    monkeypatch.setattr(sm80_mma, "promising_tiles", lambda *_: [tile])
    check(ragged_product(), [sm80_mma.Sm80Mma("fp64", tile)])
