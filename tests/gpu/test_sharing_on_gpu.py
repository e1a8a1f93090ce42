"""The bits of a result do not depend on the sizes that the process has seen."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.ops import dispatch
from convkern.runtime.executable import compile_ahead
from convkern.tuning import heuristic, sharing
from tests.gpu.algorithms import target
from tests.gpu.memory import download, guarded_allocations, uploaded
from tests.gpu.running import result_of
from tests.sharing_cases import CALLS, layer, one_of_each_kind


@pytest.mark.parametrize("multiprocessors", [None, 2], ids=["whole", "with tails"])
@pytest.mark.parametrize("name", CALLS)
def test_a_shared_kernel_gives_the_same_bits(name, multiprocessors, monkeypatch):
    function, arguments = CALLS[name]()
    gpu = replace(target(), multiprocessors=multiprocessors or target().multiprocessors)
    kinds, arguments = one_of_each_kind(function, arguments, gpu), uploaded(arguments)
    compile_ahead([program for _, *both in kinds for program in both], gpu.architecture)

    def bits(algorithm, program):
        monkeypatch.setattr(dispatch, "_runners", {})
        monkeypatch.setattr(heuristic, "choose", lambda *task: (algorithm, program))
        with guarded_allocations(algorithm):
            return download(function(**arguments)).tobytes()

    assert not [each for each, own, shared in kinds if bits(each, own) != bits(each, shared)]


@pytest.mark.parametrize("function", [ck.conv2d, ck.conv2d_grad_input, ck.conv2d_grad_weight])
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 8), (np.float32, 56), (bfloat16, 28)])
def test_a_first_call_and_a_late_one_agree(function, dtype, size, monkeypatch):
    def last_of(*batches):
        monkeypatch.setattr(dispatch, "_runners", {})
        monkeypatch.setattr(sharing, "_records", {})
        for n in batches:
            _, arguments = layer(function, (n, 32, size, size), (32, 32, 3, 3), dtype, padding=1)
            result = result_of(function, uploaded(arguments))
        return result.tobytes(), ck.plan(function, **uploaded(arguments)).source

    (first, own), (late, shared) = last_of(2), last_of(*range(3, 13), 2)
    assert own != shared
    assert first == late
