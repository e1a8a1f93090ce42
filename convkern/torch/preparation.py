"""Finds the kernels that a model will need, and compiles them all at once."""

import warnings
from collections.abc import Callable
from concurrent.futures import as_completed
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from convkern.profiler.output.records import one_line
from convkern.torch import aten, rehearsal
from convkern.torch.faking import Faking
from convkern.torch.passes import Pass
from convkern.torch.registration import OPERATORS, options_among
from convkern.torch.tensors import described
from convkern.torch.watching import PYTORCHS_CONVOLUTIONS, writable
from convkern.tuning.options import current_options
from convkern.tuning.progress import progress_bar


def prepare(model: Callable[..., Any], /, *inputs: Any, **kwargs: Any) -> None:
    """Compile, on all cores, what `model(*inputs, **kwargs)` and its backward pass will need.

    Call it under the autocast, grad mode and options of the real call. The model's Python code runs
    on tensors that have no memory, so no layer is computed, and the model is not changed.
    """
    if not callable(model):
        raise TypeError(f"model must be a module or a function, got {type(model).__name__}")
    with progress_bar("convkern") as show:
        show("finding the layers", 0, 1)
        with rehearsal.collecting() as calls:
            planner = _Planner()
            try:
                planner.rehearse(_unwrapped(model), inputs, kwargs, calls)
            except Exception as error:
                if not planner.lacked_data(error):
                    raise
                cause = f"prepare stopped where the model needs real data ({one_line(error)})"
                warnings.warn(f"{cause}. Later layers compile when they first run", stacklevel=2)
        compiling = {future for passes in calls for each in passes for future in each.compiling}
        for done, future in enumerate(as_completed(compiling), 1):
            future.result()
            show("compiling", done, len(compiling))


def _unwrapped(model: Any) -> Any:
    """These wrappers would talk to other processes or GPUs."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


class _Planner(Faking):
    """Makes the passes of each convolution of PyTorch's, and of each of our operators."""

    def rehearse(self, model: Any, inputs: Any, kwargs: Any, calls: list[list[Pass]]) -> None:
        """A layer knows its own gradients. Those of our other operators, and of a layer that a
        checkpoint will run again, are found by going backward."""

        def stand_in(tensor: Tensor) -> Tensor:
            """Lengths, masks and indices keep their values."""
            return (
                self.fake(tensor) if tensor.is_floating_point() or tensor.is_complex() else tensor
            )

        with self.running(model):
            inputs, kwargs = writable(tree_map_only(Tensor, stand_in, (inputs, kwargs)))
            results = tree_leaves(model(*inputs, **kwargs))
            results = [each for each in results if isinstance(each, Tensor) and each.requires_grad]
            if results and any(len(passes) == 1 for passes in calls):
                self.go_backward(results)

    def needs_faking(self, op: Any) -> bool:
        return op in PYTORCHS_CONVOLUTIONS or op in OPERATORS or super().needs_faking(op)

    def visit(self, op: Any, args: Any, result: Any) -> None:
        if op in PYTORCHS_CONVOLUTIONS:
            tensors = [each for each in args[:3] if each is not None]
            tf32 = args[-1] if op is torch.ops.aten._convolution.default else aten.allows_tf32()
            rehearsal.note(aten.passes_of(tensors, args[3:9], current_options(), tf32))
        elif op in OPERATORS:
            call = OPERATORS[op].call(result, *args)
            arrays = [t if t is None else described(str(i), t) for i, t in enumerate(call.arrays)]
            step = replace(call, arrays=(*arrays,))
            rehearsal.note([Pass((), [step], (), args[0].device, options_among(args))])
