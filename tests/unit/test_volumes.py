"""The untuned choice for large volumes, which are read where they lie."""

import pytest

from bench import planning
from bench.settings import Settings
from convkern.arch.target import H100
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
