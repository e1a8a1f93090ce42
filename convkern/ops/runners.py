"""What is left to do for each call once it has been checked, chosen and compiled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.plan import LaunchPlan
from convkern.ir.program import Program
from convkern.jit.render import lower
from convkern.ops.call import Call, Description
from convkern.runtime import driver
from convkern.runtime.executable import Executable
from convkern.runtime.libraries import Array, DeviceLibrary
from convkern.runtime.libraries.base import is_out, name_the_limit


class Runner(ABC):
    algorithm: Algorithm | None = None
    target: Target | None = None
    program, plan = Program(), LaunchPlan()

    def __init__(self, call: Call, description: Description) -> None:
        self._names = call.operation.arrays
        self._library, first = call.given()[self._names[0]]
        self._results = [tensor.name for tensor in description.results]
        self._allocate = self._library.allocator_of_all(description.results, first)
        self.is_given_out = call.out is not None
        self._bundle = description.bundle
        self._tensors = call.tensors()
        self.problem = description.problem

    @abstractmethod
    def run(self, call: Call, addresses: list[int]) -> Array:
        """Computes the result of a call of the description that this was made for."""

    def has_a_clash(self, addresses: Sequence[int]) -> bool:
        """Whether writing an `out` could change another, or an element that is yet to be read."""
        for index, out, nearest, farthest, in_place in self._clashes:
            distance = addresses[index] - addresses[out]
            if nearest < distance < farthest and (distance or not in_place):
                return True
        return False

    @cached_property
    def _clashes(self) -> list[tuple[int, int, int, int, bool]]:
        """For each array and each `out` after it: their places, the distances from the `out`
        between which the two overlap, and whether they may start at one address all the same."""
        return [
            (
                self._names.index(tensor.name),
                self._names.index(out.name),
                out.byte_range[0] - tensor.byte_range[1],
                out.byte_range[1] - tensor.byte_range[0],
                self.problem.may_coincide(tensor, out),
            )
            for tensor, out in combinations(self._tensors.values(), 2)
            if is_out(out.name)
        ]


class HostRunner(Runner):
    def run(self, call: Call, addresses: list[int]) -> Array:
        arrays = dict(zip(self._names, call.arrays, strict=True))
        if not self.is_given_out:
            arrays.update(zip(self._results, self._allocate(), strict=True))
        if not self.problem.is_empty:
            tensors = self.problem.tensors
            views = [as_strided(arrays[t.name], t.shape, t.byte_strides) for t in tensors]
            with np.errstate(all="ignore"):  # NaN and infinity are results like any other.
                self.problem.compute_on_cpu(views, call.scalars)
        return self._bundle([arrays[name] for name in self._results])


class DeviceRunner(Runner):
    _library: DeviceLibrary

    def __init__(
        self,
        call: Call,
        description: Description,
        device: driver.Device,
        algorithm: Algorithm,
        program: Program,
    ) -> None:
        super().__init__(call, description)
        self.algorithm, self.program, self.plan = algorithm, program, lower(program)
        self._executable = Executable(self.plan, device, call.value_names)
        self._device, self.target, self._inputs = device, device.target, len(call.inputs)
        libraries = {library for library, _ in call.given().values()} - {self._library}
        self._other_libraries = [each for each in libraries if isinstance(each, DeviceLibrary)]

    def run(self, call: Call, addresses: list[int]) -> Array:
        library, ordinal = self._library, self._device.ordinal
        if library.current_device() == ordinal and not self._other_libraries:
            try:
                return self._launch(call, addresses, library.stream(ordinal))
            except driver.NoContextError:  # A thread has none until its first use of CUDA.
                pass
        with self._device.current():
            stream = library.stream(ordinal)
            others = {each.stream(ordinal) for each in self._other_libraries} - {stream}
            for other in others:
                driver.order_streams(other, stream)
            result = self._launch(call, addresses, stream)
            for other in others:
                driver.order_streams(stream, other)
            return result

    def _launch(self, call: Call, addresses: list[int], stream: int) -> Array:
        if self.is_given_out:
            result = self._bundle(call.arrays[self._inputs :])
        else:
            results = self._allocate()
            addresses[self._inputs :] = map(self._library.address, results)
            result = self._bundle(results)
        workspace = 0
        if size := self._executable.workspace_bytes:
            try:
                _owner, workspace = self._library.workspace(size, self._device.ordinal, stream)
            except self._library.out_of_memory as error:
                name_the_limit(error, size)
                raise
        values = [*addresses, *call.scalars] if call.scalars else addresses
        self._executable.launch(values, stream, workspace)
        return result
