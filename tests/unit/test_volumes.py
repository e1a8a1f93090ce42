"""The untuned choice for long signals and large volumes, which are never copied whole."""

import pytest

from bench import planning
from bench.settings import Settings
from convkern.arch.target import H100
from convkern.kernels import in_slices
from convkern.layers import DIRECTIONS, ConvLayer, named_layer
from convkern.tuning import heuristic

ONE_FRAME = ConvLayer(name="frame", n=8, c=256, d=1, h=128, w=128, k=256, t=3, r=3, s=3, pad=1)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "layer", [named_layer("nnunet_0"), named_layer("video_vae_last"), ONE_FRAME]
)
def test_channels_first_runs_on_tensor_cores_with_no_copy(layer, dtype, direction):
    task = planning.task_for(layer, Settings(dtype, "NCHW", direction=direction), H100)
    _, program = heuristic.choose(*task)
    assert "tensor" in [each for each in program.launches if each.work][-1].work.pipe.value
    assert program.workspace_bytes < min(task.problem.x.nbytes, task.problem.y.nbytes) + 2**23


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_wide_signal_goes_in_slices_or_is_read_in_place(dtype, direction):
    settings = Settings(dtype, "NCHW", direction=direction)
    task = planning.task_for(named_layer("wav2vec_1"), settings, H100)
    assert heuristic.choose(*task)[1].workspace_bytes < task.problem.x.nbytes / 2


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_transposed_layer_whose_filter_is_its_stride_is_one_launch(dtype, layout):
    task = planning.task_for(named_layer("unet_up"), Settings(dtype, layout), H100)
    (launch,) = heuristic.choose(*task)[1].launches
    assert "tensor" in launch.work.pipe.value


def test_the_windows_of_a_small_input_are_not_copied_whole_either():
    stem = ConvLayer(name="stem", n=3, c=3, d=16, h=112, w=112, k=512, t=3, r=7, s=7, pad=1)
    task = planning.task_for(stem, Settings("float32", "NCHW"), H100)
    assert in_slices.copied_bytes(heuristic.choose(*task)[1], task.problem) <= 2**25
