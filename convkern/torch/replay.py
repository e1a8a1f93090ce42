"""Functions of plain tensors that note their kernels once, and from then on only launch them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter, or_
from typing import Any, cast

import torch
from torch import Tensor

from convkern.kernels import cast as cast_kernel
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.ops.runners import DeviceRunner
from convkern.problems.tensor import VECTOR_BYTES
from convkern.runtime import driver
from convkern.runtime.executable import Chain, Executable
from convkern.runtime.launcher import Launcher
from convkern.runtime.libraries import DeviceLibrary, library_of
from convkern.selection.options import Options
from convkern.torch.dispatcher import ByTensors, are_plain
from convkern.torch.tensors import TYPES, array_of, described

MOST_REPLAYS = 16

Results = tuple[Tensor | None, ...]
"""Two or more."""
Replay = Callable[[Sequence[Tensor]], Results | None]


class Replayed:
    """A function of a tape, a setting and tensors, which does all of its work through the tape."""

    def __init__(self, function: Callable[..., Results]) -> None:
        self._function, self._replays = function, ByTensors[Replay](MOST_REPLAYS)

    def run(self, setting: Hashable, *tensors: Tensor) -> Any:
        """The function's results, or None if the tensors are not plain."""
        key = setting, dispatch.retirements
        if (replay := self._replays.get(key, tensors)) and (results := replay(tensors)):
            return results
        if not are_plain(tensors):
            return None
        results = self._function(tape := Tape(tensors), setting, *tensors)
        if tape.is_whole:
            self._replays.put(key, tensors, tape.replay(results))
        return results


class Tape:
    """Does each step at once, and notes its kernels and the places of its tensors."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._tensors, self._first_made = [None, *inputs], 1 + len(inputs)
        self._steps: list[tuple[Callable[[], Executable], list[int]]] = []
        self._ordinal = inputs[0].get_device()
        self.is_whole = inputs[0].is_cuda and _are_aligned([*map(Tensor.data_ptr, inputs)])
        """Whether the notes are enough for a replay."""

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if x.dtype == dtype:
            return x
        y = x.to(dtype)
        self.is_whole &= x.stride() == y.stride()  # PyTorch keeps the strides if there are no gaps.
        self._note(partial(_cast, x.dtype, dtype, x.numel(), self._ordinal), x, y)
        return y

    def run(self, call: Call, options: Options) -> Tensor:
        """A call on tensors, whose `out` is new."""
        on_arrays = replace(call, arrays=(*map(array_of, call.arrays),))
        dispatch.run(on_arrays, options)
        runner = cast(DeviceRunner, dispatch.kept_runner(on_arrays, options))
        self.is_whole &= runner is not None
        self._note(lambda: runner.executable, *call.arrays)
        return call.out

    def replay(self, results: Results) -> Replay:
        """It gives None for tensors that are not aligned."""
        library = cast(DeviceLibrary, library_of(Tensor))
        chain = Chain([(load(), places) for load, places in self._steps])
        launch = Launcher(chain, driver.device(self._ordinal), library).launch
        made = self._tensors[self._first_made :]
        allocators = [library.allocator(described("out", each), each) for each in made]
        pick: Callable[..., Results] = itemgetter(*map(self._place, results))

        def replay(inputs: Sequence[Tensor]) -> Results | None:
            addresses = [0, *map(Tensor.data_ptr, inputs)]
            if not _are_aligned(addresses):
                return None
            return pick((None, *inputs, *launch(addresses, allocators)))

        return replay

    def _note(self, load: Callable[[], Executable], *tensors: Tensor | None) -> None:
        """The last of the tensors is new."""
        self._tensors.append(tensors[-1])
        self._steps.append((load, [*map(self._place, tensors)]))

    def _place(self, tensor: Tensor | None) -> int:
        return [*map(id, self._tensors)].index(id(tensor))


def _are_aligned(addresses: Sequence[int]) -> bool:
    return not reduce(or_, addresses) % VECTOR_BYTES


def _cast(source: torch.dtype, target: torch.dtype, count: int, ordinal: int) -> Executable:
    program = cast_kernel.cast(TYPES[source], TYPES[target], count)
    return Executable(program, driver.device(ordinal), ("x", "out"))
