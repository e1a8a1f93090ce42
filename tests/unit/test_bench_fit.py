"""The fit of the cost model, on a fake GPU and on timings made from known constants."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import exp
from random import Random

import numpy as np
import pytest

from bench import precompile, zoo
from bench.fit import __main__ as command
from bench.fit import constants, measuring, timings
from bench.fit.constants import Constant, set_to
from bench.fit.report import choices
from bench.fit.samples import NO_HOST, Sample, log_errors, samples_of
from bench.fit.solver import fit
from bench.fit.timings import Case
from bench.zoo.sampling import kind
from convkern.arch.target import H100
from convkern.kernels import cost
from convkern.kernels.gemm import simt_mainloop
from convkern.runtime import driver
from tests.unit.fake_gpu import Toy, pretend

LAYERS = zoo.half("fitted")


def invented(cases, values):
    """Samples whose times are just what the cost model expects under some constants."""
    tasks = {case: case.task(H100) for case in cases}
    samples = [
        Sample(case, task.problem, algorithm, 1.0)
        for case, task in tasks.items()
        for algorithm in measuring.worth_timing(task, 2)
    ]
    pairs = zip(samples, log_errors(samples, values), strict=True)
    return [sample._replace(seconds=exp(log)) for sample, log in pairs]


def forward(step):
    return [Case(name, mode, "forward") for name in [*LAYERS][::step] for mode in zoo.MODES]


@pytest.fixture
def fake(monkeypatch, tmp_path):
    toys = [Toy(name, guess=(3 + i) * 1e-5, seconds=i * 2e-5) for i, name in enumerate("abcd", 1)]
    fake = pretend(monkeypatch, tmp_path, *toys)
    fake.memory_bytes = 1 << 40
    monkeypatch.setattr(driver, "gpu_count", lambda: 1)
    monkeypatch.setattr(command, "_library", lambda: None)
    monkeypatch.setattr(command, "process_pool", partial(ThreadPoolExecutor, 1))
    monkeypatch.setattr(precompile, "cubins", lambda sources, architecture: None)
    monkeypatch.setattr(zoo, "half", lambda name: dict([*LAYERS.items()][:2]))
    monkeypatch.setattr(timings, "SUITES", ())
    return fake


def measure(path, *flags):
    only = ["--modes", "bf16", "--directions", "grad-input"]
    assert command.main(["measure", "--file", str(path), *only, *flags]) == 0
    return timings.load(path)


def test_measuring_adds_only_what_is_missing(fake, tmp_path):
    path = tmp_path / "timings.jsonl"
    assert measure(path, "--seconds", "0") == {}
    measure(path, "--more", "1")
    measure(path, "--more", "1")
    stored = measure(path, "--more", "2")
    assert fake.timed == [["a", "b"]] * 2 + [["c"]] * 2
    expected = {"<toy a>": 2e-5, "<toy b>": 4e-5, "<toy c>": 6e-5}
    assert stored == {Case(name, "bf16", "grad-input"): expected for name in [*LAYERS][:2]}


def test_a_wrong_result_is_not_timed(fake, tmp_path):
    fake.toys = [Toy("wrong", fault="check")]
    with pytest.warns(RuntimeWarning):
        assert measure(tmp_path / "timings.jsonl") == {}


def test_the_device_time_is_what_the_estimate_was_made_from(monkeypatch):
    (sample, *_) = invented(forward(1000), constants.current())
    monkeypatch.setattr(cost, "as_the_caller_sees", lambda seconds, launches: seconds)
    assert sample.seconds == pytest.approx(sample.estimate())


def test_the_fit_finds_the_constants_despite_outliers():
    start, random = constants.current(), Random(0)
    truth = {each: value * exp(random.uniform(-0.4, 0.4)) for each, value in start.items()}
    samples = invented(forward(6), truth)
    noisy = [s._replace(seconds=s.seconds * (1 if i % 20 else 5)) for i, s in enumerate(samples)]
    found = fit(noisy, start)
    before, after = (np.median(abs(log_errors(samples, each))) for each in (start, found))
    assert after < before / 3
    bandwidth = Constant("cost", "USABLE_BANDWIDTH")
    assert found[bandwidth] == pytest.approx(truth[bandwidth], rel=0.1) != start[bandwidth]
    assert max(choice.regret for choice in choices(samples, found | NO_HOST)) < 1.1
    assert constants.current() == start


def test_a_constant_behind_a_cache_is_fitted(monkeypatch):
    build, store = simt_mainloop.Mainloop.__init__, Constant("gemm.simt_mainloop", "STORE")

    def keeping(self, *arguments):
        build(self, *arguments)
        self.kept = simt_mainloop.STORE

    monkeypatch.setattr(simt_mainloop.Mainloop, "__init__", keeping)
    monkeypatch.setattr(simt_mainloop.Mainloop, "wave_cycles", lambda self, *_: 1e4 * self.kept)
    samples = invented(forward(40), {store: 40.0})
    assert fit(samples, {store: 20.0})[store] == pytest.approx(40, rel=0.1)


def test_a_strided_dgrad_is_known_under_other_constants():
    name = next(n for n, layer in LAYERS.items() if kind(layer) == "strided" and layer.r == 3)
    case = Case(name, "auto", "grad-input")
    with set_to(
        {
            Constant("gemm.simt_mainloop", "LATENCY"): 1e5,
            Constant("gemm.simt_mainloop", "STORE"): 1e3,
        }
    ):
        listed = measuring.worth_timing(case.task(H100), 20)
    times = dict.fromkeys([*map(repr, listed), "<gone tile=1x1>"], 1.0)
    assert [sample.algorithm for sample in samples_of({case: times})] == listed


def test_the_command_reports_on_a_file(tmp_path, capsys):
    path = tmp_path / "timings.jsonl"
    assert command.main(["fit", "--file", str(path)]) == 2
    for sample in invented(forward(90), {Constant("cost", "LAUNCH"): 3e-6}):
        timings.append(path, sample.case, {repr(sample.algorithm): sample.seconds})
    assert command.main(["fit", "--file", str(path), "--rounds", "3"]) == 0
    assert "gemm.sm90_cost.LATENCY" in capsys.readouterr().out
    path.write_text('["cut')
    assert command.main(["fit", "--file", str(path)]) == 2
    assert "line 1 does not hold timings" in capsys.readouterr().err
