"""Whole runs of the benchmarks, with the CPU in the GPU's place and invented timings."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import convkern as ck
from bench import __main__ as command
from bench import (
    fallback,
    flawed,
    planning,
    precompile,
    reference,
    runner,
    speed,
    training,
    workload,
)
from bench.experiments import EXPERIMENTS
from bench.gradients import workload_for
from bench.models import MODELS, Model
from bench.rows import WrongResultError
from bench.settings import Settings
from bench.unet import UNet3d
from convkern.arch.target import H100
from convkern.jit import cache
from convkern.layers import DIRECTIONS, ConvLayer, GemmLayer, LayerCall, named_layer
from convkern.runtime import driver, timer
from convkern.torch.tensors import array_of
from convkern.tuning import winners

SMALL = ConvLayer(name="small", n=3, c=8, h=6, w=6, k=4, r=3, s=3, pad=1)
SIGNAL = ConvLayer(n=3, c=12, w=19, k=9, s=4, stride=3, pad=2, dilation=2, groups=3)
STEM = ConvLayer(c=1, d=4, h=7, w=6, k=5, t=3, r=2, s=3, stride=(1, 2, 2), pad=(1, 0, 2))
OTHER_RANKS = [SIGNAL, STEM, replace(SIGNAL, transposed=True), replace(STEM, c=4, transposed=True)]
PEERS_SWITCHES = [(torch.backends.cudnn, "benchmark"), (torch.backends.cudnn, "allow_tf32")]


@pytest.fixture
def timed(monkeypatch):
    """For each timing, whether each of its calls left TF32 on."""
    timed, run = [], LayerCall.run

    def measure(calls, device, stream, samples):
        timed.append([(call(), torch.backends.cudnn.allow_tf32)[1] for call in calls])
        return [timer.Timing(1e-3 * turn, 0) for turn, _ in enumerate(calls, 1)]

    def on_the_host(call):
        return torch.from_numpy(run(call.on(*map(array_of, call.arrays))))

    device = SimpleNamespace(target=H100, fallbacks=int, attribute=lambda name: 0)
    for owner, name, value in [
        (driver, "device", lambda ordinal: device),
        (timer, "measure", measure),
        (LayerCall, "run", on_the_host),
        (workload, "DEVICE", "cpu"),
        (workload.Workload, "plan", lambda self: SimpleNamespace(algorithm="<cpu>")),
        (speed, "rotation", lambda arrays, _: [arrays]),
        (flawed, "rotation", lambda arrays, _: [arrays]),
        (fallback, "named_layer", lambda name: SMALL),
        (runner, "process_pool", partial(ThreadPoolExecutor, 1)),
        (runner, "environment", lambda: {"device": "none"}),
        (precompile, "cubins", lambda sources, architecture: None),
        (command, "_check_machine", lambda: None),
        (torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0)),
    ]:
        monkeypatch.setattr(owner, name, value)
    for owner, name in PEERS_SWITCHES:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    for name in ("auto-conv", "auto-dx", "auto-dw", "auto-dx-against-tf32"):
        monkeypatch.setitem(EXPERIMENTS, name, replace(EXPERIMENTS[name], layers=[SMALL]))
    speed._rows.cache_clear()
    return timed


def run(folder, *arguments):
    assert command.main([*arguments, "--out", str(folder)]) == 0
    return json.loads((folder / "results.json").read_text())


def test_a_call_is_timed_once_in_turns_with_both_peers(timed, tmp_path):
    stored = run(tmp_path, "auto-dx", "auto-dx-against-tf32", "auto-dw")
    assert timed[0][1:] == [False, True]
    assert [len(calls) for calls in timed] == [3, 2]
    rows = [entry["rows"][0] for entry in stored.values()]
    assert [(row["ratio"], row["fallbacks"]) for row in rows] == [(2, 0), (3, 0), (2, 0)]


def test_a_tuned_run_leaves_the_untuned_results(timed, tmp_path):
    run(tmp_path, "auto-conv")
    stored = run(tmp_path, "auto-conv", "--tune")
    assert "untuned_seconds" not in stored["auto-conv"]["rows"][0]
    assert "untuned_seconds" in stored["auto-conv-tuned"]["rows"][0]


def test_a_stored_winner_does_not_pass_for_untuned(timed, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(winners, "recall", lambda *task: "a winner")
    assert command.main(["auto-conv", "--out", str(tmp_path)]) == 1
    assert "a stored winner" in capsys.readouterr().out


def test_flawed_data_is_set_against_clean_data(timed, tmp_path):
    names = [name for name in EXPERIMENTS["fallback"].rows if name.startswith("s2_3x3")]
    rows = run(tmp_path, "fallback", "--layers", ",".join(names))["fallback"]["rows"]
    assert [len(calls) for calls in timed] == [8] * 3
    assert [row["others"]["slowdown"] for row in rows] == pytest.approx([*range(1, 9)] * 3)
    assert not any(row["others"]["misplaced"] for row in rows)
    assert all(0 < row["error"] < 1e-6 for row in rows if "all-nan" not in row["name"])


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layer", [SMALL, replace(SMALL, h=1, w=1, r=1, s=1, pad=0), *OTHER_RANKS])
def test_the_planned_problem_is_the_workloads(monkeypatch, layer, direction):
    monkeypatch.setattr(workload, "DEVICE", "cpu")
    settings = Settings("bfloat16", "NHWC", direction=direction)
    call = workload_for(layer, settings).call
    real = planning.Task.of(call.on(*map(array_of, call.arrays)), H100)
    assert planning.task_for(layer, settings, H100) == real


@pytest.mark.parametrize("most_values", [reference.MOST_VALUES, 200], ids=["whole", "sampled"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layer", [SMALL, *OTHER_RANKS])
def test_our_call_the_peer_and_the_reference_agree(
    timed, monkeypatch, layer, direction, layout, most_values
):
    monkeypatch.setattr(reference, "MOST_VALUES", most_values)
    work = workload_for(layer, Settings("float32", layout, "auto", direction=direction)).fill()
    assert work.check(work.ours) < 1e-6
    index, expected = work.reference(*work.call.arrays)
    theirs = work.peer(*work.call.arrays)
    torch.testing.assert_close(theirs[index], expected.float(), rtol=0, atol=1e-4)
    assert most_values > 200 or expected.numel() < theirs.numel()
    with pytest.raises(WrongResultError, match="error"):
        work.check(lambda *arrays: work.ours(*arrays).roll(1))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_product_is_checked(timed, layout):
    layer = GemmLayer(m=70, n=5, k=9, trans_a=True)
    work = workload_for(layer, Settings("float32", layout, "auto")).fill()
    assert max(work.check(work.ours), work.check(work.peer)) < 1e-6


def test_a_layer_of_one_channel_gives_its_result_in_the_layout_asked_for():
    assert planning.task_for(STEM, Settings(layout="NHWC"), H100).problem.y.strides[1] == 1


def test_the_pool_leaves_a_calls_kernels_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path))
    planner = partial(planning.programs, named_layer("depthwise3"), Settings())
    broken = partial(planning.programs, SMALL, Settings(dtype="int8"))
    with precompile.process_pool() as pool:
        assert precompile.precompile([planner, broken, planner], H100, pool) == 1
    compiled = ck.cache_info().compiled
    cache.cubins([*precompile.sources_of(planner, H100)], H100.architecture)
    assert ck.cache_info().compiled == compiled


@pytest.fixture
def stepper(monkeypatch):
    """What makes a step of a model that labels each voxel of a small volume."""

    def stepper(make, recipe, side):
        monkeypatch.setitem(MODELS, "small", Model(make, (2, 1, 4, 8, 12), (2, 4, 8, 12), 4))
        return training.Step("small", recipe, side)

    monkeypatch.setattr(training, "DEVICE", "cpu")
    for owner, name in PEERS_SWITCHES:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    return stepper


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_u_net_trains_alike_on_both_sides(stepper, channels_last):
    recipe = training.Recipe(channels_last=channels_last)
    steps = (
        stepper(partial(UNet3d, 1, 4, (4, 8, 16)), recipe, each) for each in ("cudnn", "convert")
    )
    theirs, ours = ([float(step()) for _ in range(3)] for step in steps)
    assert ours == pytest.approx(theirs, rel=1e-5)
    assert ours[2] < ours[0]


def test_a_model_that_is_not_wholly_converted_is_not_timed(stepper):
    class Own(torch.nn.Conv3d):
        def forward(self, x):
            return -super().forward(x)

    with pytest.raises(UserWarning, match="leaves these modules alone"):
        stepper(partial(Own, 1, 4, 1), training.Recipe(), "convert")
