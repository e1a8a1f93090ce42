"""Functions of plain tensors that note their kernels once, and from then on only launch them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import starmap
from math import gcd
from operator import itemgetter

import torch
from torch import Tensor

from convkern.ir.plan import LaunchPlan
from convkern.ir.tensor import VECTOR_BYTES
from convkern.jit.render import lower
from convkern.kernels.prepass.cast import cast
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.runtime import driver
from convkern.runtime.executable import Executable
from convkern.torch.dispatcher import guards
from convkern.torch.tensors import TYPES, array_of
from convkern.tuning.options import Options

Results = tuple[Tensor | None, ...]
"""Two or more, or `itemgetter` would not give a tuple."""
Run = Callable[..., Results]


class Tape:
    """Does each step at once, and adds its kernels to one plan. Each step makes one new tensor."""

    def __init__(self, inputs: Sequence[Tensor], *, noting: bool) -> None:
        self.tensors = [*inputs]
        """The inputs, and then what each step made. In the plan, each is named by its place."""
        distinct = len({*inputs}) == len(inputs)  # Or later calls would read one for the other.
        self.plan: LaunchPlan | None = LaunchPlan() if noting and distinct else None
        """None once a step cannot be replayed."""

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if x.dtype == dtype:
            return x
        y = x.to(dtype)
        is_dense = x.stride() == y.stride()  # PyTorch keeps the strides if there are no gaps.
        plan = (
            lower(cast(TYPES[x.dtype], TYPES[dtype], x.numel())) if self.plan and is_dense else None
        )
        return self._note(plan, ("x", "out"), (x, y))

    def run(self, call: Call, options: Options, dtype: torch.dtype) -> Tensor:
        """The result, cast to `dtype`, of a call on tensors whose `out` is new and dense."""
        (*inputs, out), names = call.arrays, call.operation.arrays
        on_arrays = replace(call, arrays=(*map(array_of, call.arrays),))
        dispatch.run(on_arrays, options)
        if self.plan and (plan := dispatch.kept_plan(on_arrays, options, TYPES[dtype])):
            return self._note(plan, names, (*inputs, out.to(dtype)))
        plan = dispatch.kept_plan(on_arrays, options, TYPES[out.dtype])
        return self.cast(self._note(plan, names, call.arrays), dtype)

    def place(self, tensor: Tensor) -> int:
        return next(i for i, each in enumerate(self.tensors) if each is tensor)

    def _note(
        self, plan: LaunchPlan | None, names: Sequence[str], step: Sequence[Tensor]
    ) -> Tensor:
        self.tensors.append(step[-1])
        pairs = zip(names, step, strict=True)
        places = {name: str(self.place(each)) for name, each in pairs if each is not None}
        self.plan = self.plan and plan and self.plan.then(plan.renamed(places))
        return step[-1]


class Replayed:
    """A function that does all of its work through the `Tape` that is its first argument.

    The tensors of all calls must be plain, and alike but for their addresses and values.
    """

    def __init__(self, function: Run) -> None:
        self._function = function
        self.run: Run = self._record

    def _record(self, *inputs: Tensor) -> Results:
        is_aligned = gcd(VECTOR_BYTES, *map(Tensor.data_ptr, inputs)) == VECTOR_BYTES
        is_here = inputs[0].is_cuda and inputs[0].get_device() == torch.cuda.current_device()
        results = self._function(tape := Tape(inputs, noting=is_aligned and is_here), *inputs)
        if tape.plan and len(tape.tensors) > len(inputs):
            made = tape.tensors[len(inputs) :]
            places = [0 if each is None else 1 + tape.place(each) for each in results]
            names = [*map(str, range(len(tape.tensors)))]
            device = driver.device(inputs[0].get_device())
            self.run = self._replay(Executable(tape.plan, device, names), made, places)
        return results

    def _replay(self, executable: Executable, made: Sequence[Tensor], places: list[int]) -> Run:
        """It passes on the calls that are not aligned, or whose GPU is not the current one."""
        pick: Callable[..., Results] = itemgetter(*places)
        outlines = [((*each.shape,), each.stride(), each.dtype) for each in made]
        if has_workspace := executable.workspace_bytes > 0:
            outlines.append(((executable.workspace_bytes,), (1,), torch.uint8))
        ordinal, address, allocate = (
            made[0].get_device(),
            Tensor.data_ptr,
            guards._empty_strided_cuda,
        )
        current_device, stream = torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream

        def run(*inputs: Tensor) -> Results:
            addresses = [*map(address, inputs)]
            if gcd(VECTOR_BYTES, *addresses) == VECTOR_BYTES and current_device() == ordinal:
                try:
                    new = [*starmap(allocate, outlines)]
                    addresses += map(address, new)
                    workspace = addresses.pop() if has_workspace else 0
                    executable.launch(addresses, stream(ordinal), workspace)
                    return pick((None, *inputs, *new))
                except (driver.NoContextError, torch.cuda.OutOfMemoryError):
                    pass  # The long way makes a thread's context, and says what has no room.
            return self._record(*inputs)

        return run
