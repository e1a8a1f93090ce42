"""The profiler's reports. Other tests share the GPU, so no time is held to a figure."""

import json
import sys

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import Pipe
from convkern.cli import main
from convkern.profiler import peaks
from convkern.runtime import driver
from tests import promise
from tests.cases import normal
from tests.gpu.algorithms import Candidates
from tests.gpu.memory import cupy, download, uploaded


def test_a_report_is_of_the_call_and_writes_to_no_array(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    on_host = normal(0, a=(512, 200), b=(300, 200), c=(512, 300))
    a, b, c = uploaded(on_host).values()
    report = ck.profile(ck.sgemm, a, b, c, alpha=2.0, trans_b=True, out=c)
    np.testing.assert_array_equal(download(c), on_host["c"])
    assert report.flops_per_second == pytest.approx(2 * 512 * 300 * 200 / report.seconds)
    assert 0 < report.efficiency < 1
    assert 0 < report.error < 1e-6
    assert report.peer_seconds is None
    assert "cuBLAS, float32 with TF32 off: missing: install convkern[peers]" in str(report)


@pytest.mark.parametrize("name", [promise.ORDINARY, promise.SHUFFLED])
def test_a_report_names_the_pipe_and_says_if_the_call_fell_back(name):
    arguments = uploaded(promise.convolution(name).arguments())
    for algorithm in Candidates(ck.conv2d, arguments).one_of_each_family(among=["GatherGemm"]):
        with cupy.cuda.Stream():
            report = ck.profile(ck.conv2d, **arguments, algorithm=algorithm)
        assert (report.fell_back, report.pipe) == (name == promise.SHUFFLED, Pipe.HALF)
        assert "gather_gemm" in report.kernels


@pytest.mark.lengthy
def test_the_command_goes_on_past_a_layer_that_does_not_fit(tmp_path, capsys):
    rows = "n,c,h,w,k,r,s,stride", "900000,64,512,512,64,3,3,1", "4,32,20,20,32,3,3,2"
    (path := tmp_path / "layers.csv").write_text("\n".join(rows))
    assert main(["profile", str(path), "--direction", "all", "--dtype", "bfloat16", "--json"]) == 1
    layers = json.loads(capsys.readouterr().out)["layers"]
    assert all("does not fit in memory" in layer["failure"] for layer in layers[:3])
    assert [1e-4 < layer["error"] < 4e-3 for layer in layers[3:]] == [True] * 3
    assert all(each["peer_seconds"] or "missing" in each["peer_failure"] for each in layers[3:])


def test_no_measured_peak_is_above_the_clock(capsys):
    assert main(["info"]) == 0
    device = driver.device(0)
    assert device.target.name in capsys.readouterr().out
    for pipe in (*peaks.pipes(device.target), None):
        assert 0 < peaks.measured(device, pipe) <= 1.02 * peaks.peak(device, pipe).per_second
