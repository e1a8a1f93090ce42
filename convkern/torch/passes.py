"""The one way from PyTorch's tensors to a layer's kernels: planned once, and then only launched."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import reduce
from itertools import chain, starmap
from math import gcd
from operator import itemgetter

import torch

from convkern.arch.target import Target
from convkern.ir.expression import scalar_name
from convkern.ir.plan import LaunchPlan
from convkern.ir.tensor import VECTOR_BYTES, Tensor
from convkern.jit.background import compile_soon
from convkern.runtime import driver
from convkern.runtime.executable import Executable
from convkern.runtime.libraries.of_pytorch import PyTorch
from convkern.torch.steps import STORED_TYPES, Checked, Step, checked, planned, run_each
from convkern.tuning.options import Options

PATIENCE = 3.0
"""The seconds of waiting for the compiler after which a terminal is told why."""
ADVICE = (
    "convkern is compiling this model's kernels as it reaches them, and will keep them on disk. "
    "convkern.torch.prepare(model, *inputs) compiles them all at once."
)

Results = tuple[torch.Tensor | None, ...]
Run = Callable[..., Results]

_waited = 0.0


class Pass:
    """A forward or a backward pass. Its kernels start to compile as soon as it is made.

    `run` takes plain tensors that fit the descriptions of the inputs, and checks nothing again.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        steps: Sequence[Step],
        results: Sequence[Tensor | None],
        device: torch.device,
        options: Options,
    ) -> None:
        """The epilogue of at most one step has numbers in it."""
        self._inputs, self._steps, self.results = inputs, steps, results
        self._device, self._options = device, options
        self.plan: LaunchPlan | None = None
        self.made: Sequence[Tensor] = ()
        """What the plan writes."""
        self.compiling: list[Future[None]] = []
        self.run: Run = self.run_each
        ready = [*map(checked, steps)]
        calls = [each for each in ready if isinstance(each, Checked)]
        numbers = (number for each in calls for number in each.call.scalars)
        self.scalars = {scalar_name(i): number for i, number in enumerate(numbers)}
        """The numbers that each launch is given."""
        target = target_of(device)
        if calls and target and not any(c.is_yet_to_be_tuned(target, options) for c in calls):
            plans, made = zip(*planned(ready, target, options), strict=True)
            self.plan, self.made = reduce(LaunchPlan.then, plans), [*chain(*made)]
            self.compiling = start_compiling(self.plan, target)
            self.run = self._load

    def run_each(self, *inputs: torch.Tensor) -> Results:
        """Step by step, through the library's own calls, which take any strides on any device."""
        tensors = {each.name: tensor for each, tensor in zip(self._inputs, inputs, strict=True)}
        run_each(self._steps, tensors, self._options)
        return (*(each and tensors[each.name] for each in self.results),)

    def _load(self, *inputs: torch.Tensor) -> Results:
        assert self.plan
        names, began = [each.name for each in (*self._inputs, *self.made)], time.perf_counter()
        device = driver.device(self._device.index)
        executable = Executable(self.plan, device, names, fixed=self.scalars)
        if self.compiling:
            note_waiting(time.perf_counter() - began)
        first, *others = (1 + names.index(each.name) if each else 0 for each in self.results)
        pick = itemgetter(first, *others) if others else itemgetter(slice(first, first + 1))
        self.run = self._launcher(executable, pick)
        return self.run(*inputs)

    def _launcher(self, executable: Executable, pick: Callable[..., Results]) -> Run:
        """It passes on the calls that are not aligned, or whose GPU is not the current one."""
        outlines = [(each.shape, each.strides, STORED_TYPES[each.dtype]) for each in self.made]
        if has_workspace := executable.workspace_bytes > 0:
            outlines.append(((executable.workspace_bytes,), (1,), torch.uint8))
        library, ordinal, launch = PyTorch(), self._device.index, executable.launch
        address, empty = library.address, library.empty_on_current_device
        current_device, stream = library.current_device, library.raw_stream

        def run(*inputs: torch.Tensor) -> Results:
            addresses = [*map(address, inputs)]
            if gcd(VECTOR_BYTES, *addresses) == VECTOR_BYTES and current_device() == ordinal:
                try:
                    new = [*starmap(empty, outlines)]
                    addresses += map(address, new)
                    workspace = addresses.pop() if has_workspace else 0
                    launch(addresses, stream(ordinal), workspace)
                    return pick((None, *inputs, *new))
                except (driver.NoContextError, torch.cuda.OutOfMemoryError):
                    pass  # The library's calls make a thread's context, and say what has no room.
            return self.run_each(*inputs)

        return run


def target_of(device: torch.device) -> Target | None:
    return driver.device(device.index).target if device.type == "cuda" else None


def start_compiling(plan: LaunchPlan, target: Target) -> list[Future[None]]:
    return compile_soon((kernel.source for kernel in plan.kernels), target.architecture)


def note_waiting(seconds: float) -> None:
    global _waited
    before, _waited = _waited, _waited + seconds
    if before < PATIENCE <= _waited and sys.stderr and sys.stderr.isatty():
        print(ADVICE, file=sys.stderr)
