"""Functions of plain tensors that note their kernels once, and from then on only launch them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import starmap
from math import gcd
from operator import itemgetter
from typing import cast

import torch
from torch import Tensor

from convkern.kernels import cast as casts
from convkern.kernels.program import Program
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.ops.runners import DeviceRunner
from convkern.problems.tensor import VECTOR_BYTES
from convkern.runtime import driver
from convkern.runtime.executable import Chain, Executable
from convkern.selection.options import Options
from convkern.torch.dispatcher import guards
from convkern.torch.tensors import TYPES, array_of

Results = tuple[Tensor | None, ...]
"""Two or more, or `itemgetter` would not give a tuple."""
Run = Callable[..., Results]


class Replayed:
    """A function that does all of its work through the `Tape` that is its first argument.

    The tensors of all calls must be plain, and alike but for their addresses and values.
    """

    def __init__(self, function: Run) -> None:
        self._function = function
        self.run: Run = self._record

    def _record(self, *tensors: Tensor) -> Results:
        results = self._function(tape := Tape(*tensors), *tensors)
        if tape.is_whole:
            self.run = tape.replay(results, otherwise=self._record)
        return results


class Tape:
    """Does each step at once, and notes its kernels and its tensors. Each makes one new tensor."""

    def __init__(self, *inputs: Tensor) -> None:
        self._inputs, self._ordinal = inputs, inputs[0].get_device()
        self._load = partial(_load, self._ordinal)
        self._steps: list[tuple[Callable[[], Executable], tuple[Tensor | None, ...]]] = []
        self.is_whole = (
            inputs[0].is_cuda
            and torch.cuda.current_device() == self._ordinal
            and gcd(VECTOR_BYTES, *map(Tensor.data_ptr, inputs)) == VECTOR_BYTES
        )
        """Whether the notes are enough for a replay."""

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if x.dtype == dtype:
            return x
        y = x.to(dtype)
        self.is_whole &= x.stride() == y.stride()  # PyTorch keeps the strides if there are no gaps.
        program = casts.cast(TYPES[x.dtype], TYPES[dtype], x.numel())
        self._steps.append((partial(self._load, program, ["x", "out"]), (x, y)))
        return y

    def run(self, call: Call, options: Options, dtype: torch.dtype) -> Tensor:
        """The result, cast to `dtype`, of a call on tensors whose `out` is new and dense."""
        *inputs, out = call.arrays
        on_arrays = replace(call, arrays=(*map(array_of, call.arrays),))
        dispatch.run(on_arrays, options)
        runner = dispatch.kept_runner(on_arrays, options)
        source, target = TYPES[out.dtype], TYPES[dtype]
        if not isinstance(runner, DeviceRunner):
            self.is_whole = False
        elif source != target and (fused := casts.fused(runner.program, source, target)):
            out = out.to(dtype)
            self._steps.append((partial(self._load, fused, call.value_names), (*inputs, out)))
        else:
            self._steps.append((lambda: runner.executable, call.arrays))
        return self.cast(out, dtype)

    def replay(self, results: Results, otherwise: Run) -> Run:
        """It passes on the calls that are not aligned, or whose GPU is not the current one."""
        noted = [cast(Tensor, tensors[-1]) for _, tensors in self._steps]
        places = {id(each): i for i, each in enumerate((None, *self._inputs, *noted))}
        chain = Chain([(load(), [places[id(t)] for t in tensors]) for load, tensors in self._steps])
        pick: Callable[..., Results] = itemgetter(*(places[id(each)] for each in results))
        outlines = [((*each.shape,), each.stride(), each.dtype) for each in noted]
        if has_workspace := chain.workspace_bytes > 0:
            outlines.append(((chain.workspace_bytes,), (1,), torch.uint8))
        ordinal, address, allocate = self._ordinal, Tensor.data_ptr, guards._empty_strided_cuda
        current_device, stream = torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream

        def run(*inputs: Tensor) -> Results:
            addresses = [0, *map(address, inputs)]
            if gcd(VECTOR_BYTES, *addresses) == VECTOR_BYTES and current_device() == ordinal:
                try:
                    made = [*starmap(allocate, outlines)]
                    addresses += map(address, made)
                    workspace = addresses.pop() if has_workspace else 0
                    chain.launch(addresses, stream(ordinal), workspace)
                    return pick((None, *inputs, *made))
                except driver.NoContextError:  # A thread has none until its first use of CUDA.
                    pass
                except torch.cuda.OutOfMemoryError:  # The long way says what has no room.
                    pass
            return otherwise(*inputs)

        return run


def _load(ordinal: int, program: Program, names: list[str]) -> Executable:
    return Executable(program, driver.device(ordinal), names)
