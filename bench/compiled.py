"""Models under `torch.compile(backend="convkern")`, beside Inductor on cuDNN and eager PyTorch.

All are bfloat16 and channels-last. Inference has bfloat16 weights. A training step is the forward
pass under autocast, the loss, the backward pass and SGD with momentum, and compiles only the model.
The three sides take turns, by the host's clock. Eager PyTorch never has CUDA graphs.

`python -m bench.compiled EXPERIMENT [ROW...]` compiles both sides of each row in processes of their
own, all at once, and a run with the same CONVKERN_CACHE_DIR then finds their code on disk. Each
ends before it runs its model, as cuDNN's and Inductor's searches would choose badly on a busy GPU.
"""

import gc
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import wait
from functools import partial
from multiprocessing import get_context
from statistics import geometric_mean
from typing import Any

from bench.figures import Figure
from bench.models import MODELS
from bench.rows import Row, WrongResultError
from bench.standalone import Standalone
from convkern.jit import background

DEVICE = "cuda"
SIDES = "eager", "inductor", "convkern"
MODES = {"compiled": "reduce-overhead", "compiled-no-graphs": "default"}
INFERENCE, TRAINING = "resnet50/inference", "resnet50/training"
OTHERS = [f"{name}/inference" for name in ("mobilenet_v2", "convnext_tiny", "r3d_18")]
ROWS = INFERENCE, TRAINING, *OTHERS
SAMPLES, STEPS_IN_A_SAMPLE, WARM_UP_STEPS = 7, 10, 5
LEAST_TOLERANCE = 0.02
BRANCH_SCALE = 0.2
"""As they are made, ResNet's branches amplify each rounding, and ConvNeXt's count for nothing."""


class Step:
    """A model, its batch and any optimiser. Calling it takes a step."""

    def __init__(self, row: str, mode: str, side: str) -> None:
        import torch

        import convkern.torch  # noqa: F401

        torch.backends.cudnn.benchmark = True
        torch.manual_seed(0)
        name, task = row.split("/")
        make, inputs, label_shape, classes = MODELS[name]
        self._trains = trains = task == "training"
        last = torch.channels_last_3d if len(inputs) == 5 else torch.channels_last
        form = {"dtype": torch.float32 if trains else torch.bfloat16, "memory_format": last}
        with torch.device(DEVICE):
            self._model = model = make().to(**form).train(trains)
            self._images = torch.randn(inputs).to(**form)
            self._labels = torch.randint(classes, label_shape)
        for key, parameter in model.named_parameters():
            if key.endswith(("bn3.weight", "layer_scale")):
                parameter.detach().fill_(BRANCH_SCALE)
        if side != "eager":
            self._model = torch.compile(model, backend=side, mode=mode, dynamic=False)
        self._optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def __call__(self, keep: bool = False) -> list[Any]:
        """If it is to keep them, it returns copies of the logits and of any gradients."""
        import torch

        torch.compiler.cudagraph_mark_step_begin()
        autocast = torch.autocast(DEVICE, torch.bfloat16, self._trains)
        with torch.set_grad_enabled(self._trains), autocast:
            logits = self._model(self._images)
        kept = [logits.detach().float()] if keep else []
        if self._trains:
            torch.nn.functional.cross_entropy(logits.float(), self._labels).backward()
            if keep:
                kept.append(torch.cat([each.grad.flatten() for each in self._model.parameters()]))
            self._optimizer.step()
            self._optimizer.zero_grad()
        return kept

    def sample(self, steps: int = STEPS_IN_A_SAMPLE) -> float:
        import torch

        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(steps):
            self()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) / steps


def measure(mode: str, row: str) -> Row:
    import torch

    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    steps, results = [Step(row, mode, side) for side in SIDES], []
    for step in steps:
        first = step(keep=True)
        step.sample(WARM_UP_STEPS)
        results.append([*first, step(keep=True)[0]])  # By now, it replays any CUDA graph.
    error = max(map(_error, *results))
    turns = [[step.sample() for step in steps] for _ in range(SAMPLES)]
    eager, peer_seconds, seconds = map(statistics.median, zip(*turns, strict=True))
    others = {"eager us": eager * 1e6, "against eager": eager / seconds}
    return Row(row, error=error, seconds=seconds, peer_seconds=peer_seconds, others=others)


def _error(eager: Any, peers: Any, ours: Any) -> float:
    """Ours may differ from eager mode's result by about as much as Inductor's does."""
    allowed, error = (float((each - eager).norm() / eager.norm()) for each in (peers, ours))
    if not error < 2 * allowed + LEAST_TOLERANCE:
        raise WrongResultError(f"it is {error:.2g} off eager mode, and Inductor {allowed:.2g}")
    return error


def compile_at_once(mode: str, rows: Sequence[str]) -> bool:
    """Returns whether all succeeded."""
    process = partial(get_context("spawn").Process, target=_compile)
    processes = [process(args=(row, mode, side)) for row in rows for side in SIDES[1:]]
    for each in processes:
        each.start()
    for each in processes:
        each.join()
    return not any(each.exitcode for each in processes)


def _compile(row: str, mode: str, side: str) -> None:
    import torch
    from torch._functorch import config

    def stop(*_: object) -> None:
        if not sys.exception():
            wait([*background._pending.values()])
            print(f"{row} on {side}: {time.perf_counter() - began:.0f} s", flush=True)
            sys.exit()

    began = time.perf_counter()
    step = Step(row, mode, side)
    config.force_non_lazy_backward_lowering = True
    torch._dynamo.callback.on_compile_end(stop)
    step()


_FIGURES = [
    Figure("ResNet-50, inference", min, "ratio", [INFERENCE]),
    Figure("ResNet-50, training", min, "ratio", [TRAINING]),
    Figure("other models, inference", geometric_mean, "ratio", OTHERS),
    Figure("other models, lowest ratio", min, "ratio", OTHERS),
    Figure("lowest ratio to eager", min, "against eager", ROWS),
]
EXPERIMENTS = [
    Standalone(name, dict.fromkeys(ROWS, partial(measure, mode)), _FIGURES)
    for name, mode in MODES.items()
]

if __name__ == "__main__":
    experiment, *chosen = sys.argv[1:] or [""]
    if experiment not in MODES or {*chosen} - {*ROWS}:
        sys.exit(f"usage: python -m bench.compiled {'|'.join(MODES)} [{' '.join(ROWS)}]")
    sys.exit(not compile_at_once(MODES[experiment], chosen or ROWS))
