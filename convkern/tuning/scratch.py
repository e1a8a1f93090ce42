"""Stand-ins for a call's arrays, so that a search neither reads nor writes the caller's."""

from itertools import count, cycle
from typing import NamedTuple

from convkern.ir.dim import round_up
from convkern.ir.plan import WORKSPACE_ALIGNMENT
from convkern.ir.problem import Problem
from convkern.ir.tensor import VECTOR_BYTES, Tensor
from convkern.runtime.driver import DriverError
from convkern.tuning.check import Judge, fill
from convkern.tuning.gpu import Gpu, Launcher

MOST_COPIES = 16
SCALARS = 0.75, -1.25, 2.5
"""The values that an epilogue's numbers take in turn."""


class _StandIn(NamedTuple):
    """Memory for copies of a tensor, each with its strides and its alignment."""

    start: int
    pitch: int
    copies: int
    lead: int
    """The bytes from the start of a copy's memory to its address."""

    @staticmethod
    def of(tensor: Tensor, copies: int, gpu: Gpu) -> "_StandIn":
        low, high = tensor.byte_range
        lead = round_up(-low, WORKSPACE_ALIGNMENT) + tensor.alignment % VECTOR_BYTES
        pitch = round_up(max(lead + high, 1), WORKSPACE_ALIGNMENT)
        return _StandIn(gpu.allocate(copies * pitch), pitch, copies, lead)

    @property
    def size(self) -> int:
        return self.copies * self.pitch

    def address(self, turn: int) -> int:
        return self.start + turn % self.copies * self.pitch + self.lead


class Scratch:
    """Arrays of a problem's description and a workspace, to run and check its programs on."""

    def __init__(self, problem: Problem, gpu: Gpu, check: Judge, workspace_bytes: int) -> None:
        self._gpu, self._check = gpu, check
        self._tensors = tensors = problem.operands
        has_scalars = problem.epilogue.scaled or problem.epilogue.function
        kinds = problem.epilogue.expression(problem.accumulator).scalars if has_scalars else {}
        scalars = [n if t.is_float else 1 for t, n in zip(kinds.values(), cycle(SCALARS))]
        # Calls go round enough copies of the inputs for each to have left the cache by its turn.
        spanned = sum(high - low for low, high in (tensor.byte_range for tensor in tensors))
        copies = min(2 * gpu.cache_bytes // max(spanned, 1) + 1, MOST_COPIES)
        self._inputs = [_StandIn.of(tensor, copies, gpu) for tensor in tensors]
        self._outputs = [_StandIn.of(tensor, 1, gpu) for tensor in problem.outputs]
        self._workspace = gpu.allocate(max(workspace_bytes, 1))
        self._verdict = gpu.allocate(check.verdict_bytes)
        self.names = [*kinds, *(tensor.name for tensor in (*tensors, *problem.outputs))]
        """What a program to `run` must be loaded with."""
        self._turns = count()
        self._values = [
            [*scalars, *(each.address(turn) for each in (*self._inputs, *self._outputs))]
            for turn in range(copies)
        ]

    def prepare(self) -> None:
        """Compiles what `fill` and `fault` need. Any thread may call this."""
        gpu, dtypes = self._gpu, (tensor.dtype.real for tensor in self._tensors)
        self._fillers = [
            gpu.load(fill(dtype, each.size // dtype.itemsize, seed, gpu.target), ["out"])
            for seed, (dtype, each) in enumerate(zip(dtypes, self._inputs, strict=True))
        ]
        self._checker = gpu.load(self._check.program, [*self.names, "verdict"])

    def fill(self) -> None:
        for filler, each in zip(self._fillers, self._inputs, strict=True):
            filler([each.start])

    def run(self, launcher: Launcher) -> None:
        """Runs a program on the next copy of the inputs."""
        launcher(self._values[next(self._turns) % len(self._values)], workspace=self._workspace)

    def fault(self, launcher: Launcher, workspace_bytes: int) -> str | None:
        """What is wrong with a program's result, if anything."""
        for output in self._outputs:
            self._gpu.poison(output.start, output.size)
        self._gpu.poison(self._workspace, max(workspace_bytes, 1))
        try:
            launcher(self._values[0], workspace=self._workspace)
        except DriverError as error:
            return str(error)
        self._checker([*self._values[0], self._verdict])
        return self._check.fault(self._gpu.read(self._verdict, self._check.verdict_bytes))
