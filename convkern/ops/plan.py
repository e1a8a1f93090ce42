"""Plans: calls prepared ahead, and open to inspection."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from convkern.export import files
from convkern.ir.algorithm import Algorithm
from convkern.ir.tracing import is_number
from convkern.ops import dispatch, fusion, host_epilogue, routines
from convkern.ops.call import Call, place_of
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array
from convkern.tuning.options import current_options


class Plan:
    """A call that has been checked and compiled. `convkern.plan` makes them.

    Call it with the arrays alone, in order or by name: `plan(x, w, bias)`, `plan(a, b, out=c)`,
    `plan(x, w, operands=(scale, 2.0))`. They must have the shapes, strides and dtype of the
    planned ones. A plan keeps its algorithm when its shape is tuned later.
    """

    def __init__(self, call: Call) -> None:
        is_on_the_host = host_epilogue.applies(call)
        plain = (host_epilogue.unrounded if is_on_the_host else fusion.traced)(call).adopted()
        self._options = current_options()
        self._runner = dispatch.runner_for(plain, self._options)
        self._key, _ = dispatch.identify(plain, self._options)
        self._planned = _summaries(plain)
        self._operands = len(call.operands)
        # A plan keeps no array alive.
        kept = call.operands if all(map(is_number, call.operands)) else ()
        self._call = replace(call, arrays=(), settings=plain.settings, operands=kept)
        self._described = routines.describer(call if is_on_the_host else plain)

    @property
    def algorithm(self) -> Algorithm | None:
        """What runs, or None for NumPy arrays."""
        return self._runner.algorithm

    @property
    def source(self) -> str:
        """The CUDA source of each kernel that runs."""
        return "\n".join(kernel.source for kernel in self._runner.plan.kernels)

    @property
    def workspace_bytes(self) -> int:
        """The device memory that a call takes for a moment, beside its result."""
        return self._runner.plan.workspace_bytes

    def export(
        self, folder: str | os.PathLike[str], name: str, *, overwrite: bool = False
    ) -> tuple[Path, ...]:
        """Write `name.h` and `name.c`, which launch these kernels through the CUDA driver alone.

        A plan of NumPy arrays is exported for the first GPU, or for an H100 if there is none.
        It returns the two paths, and raises `FileExistsError` if one exists, unless `overwrite`.
        """
        files.check(Path(folder), [name], overwrite)
        runner, call = self._runner, self._described()
        if runner.target and runner.algorithm:
            routine = routines.of_plan(call, runner.target, runner.algorithm, runner.plan)
        else:
            routine = routines.chosen(call, routines.usual_target(), self._options)
        return files.write(Path(folder), {name: routine}, overwrite)

    def __call__(
        self, *arrays: Array, operands: Sequence[Any] | None = None, **named: Array
    ) -> Array:
        operands = self._call.operands if operands is None else operands
        call = replace(self._call, arrays=self._bind(arrays, named), operands=operands)
        if isinstance(operands, tuple | list) and len(operands) != self._operands:
            raise TypeError(f"this plan takes {self._operands} operands, got {len(operands)}")
        if host_epilogue.applies(call):
            return host_epilogue.run(call, self._run)
        return self._run(fusion.traced(call))

    def __repr__(self) -> str:
        return f"<Plan {self.algorithm or 'on the CPU'}>"

    def _run(self, given: Call) -> Array:
        call = given.adopted()
        key, addresses = dispatch.identify(call, self._options)
        if key == self._key:
            result = dispatch.execute(self._runner, call, addresses, self._options)
            return result if given.out is None else given.out
        summaries = _summaries(call)
        for name in call.operation.inputs:
            if (now := summaries.get(name)) != (planned := self._planned.get(name)):
                raise ValueError(f"{name} is {now}, but the plan is for {planned}")
        # Only an alignment, `out` or what the epilogue does is different.
        return dispatch.run(given, self._options)

    def _bind(self, arrays: tuple[Array, ...], named: dict[str, Array]) -> tuple[Array, ...]:
        names = self._call.operation.arrays
        bound = arrays + tuple(named.pop(name, None) for name in names[len(arrays) :])
        if named or len(arrays) > len(names):
            extra = ", ".join(named) or f"{len(arrays)} arguments"
            raise TypeError(f"a plan takes each of the arrays {', '.join(names)} once; got {extra}")
        return bound


def plan(function: Callable[..., Array], /, *args: Any, **kwargs: Any) -> Plan:
    """Check and compile `function(*args, **kwargs)` under the current options, and run nothing."""
    return Plan(call_of(function, *args, **kwargs))


def _summaries(call: Call) -> dict[str, str]:
    """What must be the same of each array for a plan to serve it."""
    place = place_of(call.device())
    return {
        name: f"{t.dtype.label} of shape {t.shape} and strides {t.strides} on {place}"
        for name, t in call.tensors().items()
    }
