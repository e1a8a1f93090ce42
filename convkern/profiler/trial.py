"""One call on a GPU: timed, timed kernel by kernel, and checked."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import cast

from convkern.ir.dtype import DType
from convkern.ops import dispatch, fusion
from convkern.ops.call import Call
from convkern.ops.matmul.functions import matmul
from convkern.ops.matmul.problem import Matmul
from convkern.ops.public import call_of
from convkern.profiler import peers
from convkern.profiler.arrays import relative_error, rotation, widened
from convkern.profiler.report import PeerResult
from convkern.runtime import driver, timer
from convkern.runtime.executable import Executable
from convkern.runtime.libraries import Array, DeviceLibrary
from convkern.tuning.options import Options


class Trial:
    """A call under test. It reads the caller's arrays, and writes only to its own."""

    def __init__(self, call: Call, options: Options, ordinal: int) -> None:
        self.device, self._options, self._given = driver.device(ordinal), options, call
        call = fusion.traced(call).adopted()
        self._library = cast(DeviceLibrary, call.given()[call.operation.arrays[0]][0])
        self._stream = self._library.stream(ordinal)
        outs = call.temporaries()
        turns = rotation(call.inputs, self.device.attribute("L2_CACHE_SIZE"))
        self._calls = [call.with_arrays(arrays, outs) for arrays in turns]
        self.problem = self._calls[0].describe().problem
        self.runner = dispatch.runner_for(self._calls[0], options)

    def falls_back(self) -> bool:
        before = self.device.fallbacks()
        self._run(self._calls[0])
        return self.device.fallbacks() > before

    def error(self) -> float | None:
        """The error against float64, or None with no room or nothing better to compare with."""
        problem, call = self.problem, self._calls[0]
        try:
            if not problem.is_unique:
                inputs, results = [*map(widened, call.inputs)], [*map(widened, self._results(call))]
                return relative_error(*problem.residual(inputs, results))
            if problem.dtype.real is DType.FLOAT64:
                return None
            expected = self._in_float64()
            wanted = expected if isinstance(expected, tuple) else (expected,)
            return max(map(relative_error, self._results(call), wanted))
        except (MemoryError, self._library.out_of_memory):
            return None

    def timings(self, with_peer: bool) -> tuple[timer.Timing, PeerResult]:
        precision = dispatch.effective(self._calls[0], self._options).precision
        peer = PeerResult(self.problem.peer_name, peers.math_of(self.problem, precision))
        ours = [partial(self._run, call) for call in self._calls]
        if not with_peer:
            return self._time([ours])[0], peer._replace(failure="left out")
        with ExitStack() as stack:
            try:
                stack.enter_context(peers.at_its_best(precision, self.device.ordinal, self._stream))
                theirs = [[self._peer(call) for call in self._calls]]
                if peers.forgoes_tf32(self.problem, precision):
                    theirs.append([*map(peers.with_tf32, theirs[0])])
                for first, *_ in theirs:
                    first()
            except (ImportError, RuntimeError, ValueError, BufferError) as error:
                return self._time([ours])[0], peer._replace(failure=str(error).partition("\n")[0])
            timing, alike, *tf32 = self._time([ours, *theirs])
        tf32_seconds = tf32[0].seconds if tf32 else None
        return timing, peer._replace(seconds=alike.seconds, tf32_seconds=tf32_seconds)

    def kernel_seconds(self) -> list[float]:
        """The time of each launch on its own, without PDL, in a workspace filled by the whole."""
        plan, first = self.runner.plan, self._calls[0]
        names, results = first.value_names, self._results(first)
        size, ordinal = plan.workspace_bytes, self.device.ordinal
        _owner, workspace = self._library.workspace(size, ordinal, self._stream)
        calls = (replace(call, arrays=(*call.inputs, *results)) for call in self._calls)
        values = [[*dispatch.identify(call, self._options)[1], *call.scalars] for call in calls]
        Executable(plan, self.device, names).launch(values[0], self._stream, workspace)
        plans = (replace(plan, kernels=(replace(kernel, pdl=False),)) for kernel in plan.kernels)
        alone = [Executable(each, self.device, names) for each in plans]
        runs = [[partial(one.launch, v, self._stream, workspace) for v in values] for one in alone]
        return [timing.seconds for timing in self._time(runs, samples=5)]

    def _run(self, call: Call) -> Array:
        return self.runner.run(call, dispatch.identify(call, self._options)[1])

    def _results(self, call: Call) -> tuple[Array, ...]:
        result = self._run(call)
        return result if isinstance(result, tuple) else (result,)

    def _peer(self, call: Call) -> Callable[[], Array]:
        arrays = dict(zip(call.operation.arrays, call.arrays, strict=True))
        return peers.prepare(self.problem, arrays, call.scalars)

    def _in_float64(self) -> Array:
        call = self._calls[0]
        if self._given.epilogue:  # The types of its steps follow from that of `y`.
            inputs = call.inputs[: len(self._given.inputs)]
            wide = replace(self._given.with_arrays(map(widened, inputs)), algorithm=None)
            return dispatch.run(wide, Options())
        wide = replace(call.with_arrays(map(widened, call.inputs)), algorithm=None)
        if not (isinstance(self.problem, Matmul) and "c" in call.operation.arrays):
            return dispatch.run(wide, Options())
        # `sgemm` takes only float32.
        (a, b, c, _), (trans_a, trans_b, *_) = wide.arrays, call.settings
        alpha, beta = call.scalars or (1, 1)
        plain = call_of(matmul, a.T if trans_a else a, b.T if trans_b else b)
        product = alpha * dispatch.run(plain, Options())
        return product + beta * c if self.problem.epilogue.addend else product

    def _time(self, runs: Sequence[Sequence[timer.Call]], samples: int = 9) -> list[timer.Timing]:
        """Times each rotation of calls. They share one count, so none finds an input cached."""
        turns = cycle(range(len(self._calls)))
        calls = [partial(lambda run: run[next(turns)](), run) for run in runs]
        return timer.measure(calls, self.device, self._stream, samples=samples)
