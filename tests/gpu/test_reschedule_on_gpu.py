"""The machine-code pass changes no bit of a result."""

import numpy as np
import pytest

import convkern as ck
from convkern.jit.compiler import compile_cubin
from convkern.ops import dispatch
from convkern.runtime import executable
from tests.cases import normal
from tests.gpu.algorithms import Candidates, target
from tests.gpu.memory import uploaded
from tests.gpu.running import result_of

CALLS = {
    "product": (ck.matmul, dict(a=(2048, 1536), b=(1536, 2304)), {}),
    "ragged product": (ck.matmul, dict(a=(1027, 1031), b=(1031, 1201)), {}),
    "3x3": (ck.conv2d, dict(x=(64, 128, 28, 28), w=(256, 128, 3, 3)), dict(padding=1)),
    "strided, with GELU": (
        ck.conv2d,
        dict(x=(32, 3, 131, 131), w=(96, 3, 11, 11), bias=(96,)),
        dict(stride=4, activation="gelu"),
    ),
    "wgrad": (
        ck.conv2d_grad_weight,
        dict(x=(128, 256, 12, 12), dy=(128, 512, 12, 12)),
        dict(w_shape=(512, 256, 3, 3), padding=1),
    ),
}


def best_of_each_tile(candidates):
    def estimate(algorithm):
        return algorithm.estimate(candidates.problem, target())

    return {each.tile: each for each in sorted(candidates.families["Simt"], key=estimate)[::-1]}


@pytest.mark.parametrize("name", CALLS)
def test_every_tile_gives_the_bits_of_ptxass_loop(name, monkeypatch):
    if target().capability != 90:
        pytest.skip("this GPU's loops are not rewritten")
    function, shapes, settings = CALLS[name]
    arguments = uploaded(normal(0, **shapes)) | settings | {"precision": "ieee"}
    tiles = best_of_each_tile(Candidates(function, arguments))
    ours = [[result_of(function, arguments, each) for _ in range(5)] for each in tiles.values()]

    cached, differs = executable.cubins, []

    def of_ptxas(sources, architecture):
        originals = [compile_cubin(source, architecture) for source in sources]
        differs.extend(
            a.image != b.image
            for a, b in zip(originals, cached(sources, architecture), strict=True)
        )
        return originals

    monkeypatch.setattr(executable, "cubins", of_ptxas)
    monkeypatch.setattr(dispatch, "_runners", {})
    for algorithm, results in zip(tiles.values(), ours, strict=True):
        expected = result_of(function, arguments, algorithm).view(np.uint32)
        for result in results:
            np.testing.assert_array_equal(result.view(np.uint32), expected, str(algorithm))
    assert any(differs), "no loop was rewritten"
