"""What a search makes its data with, and what judges a candidate's result."""

import numpy as np

from convkern.arch.target import Target
from convkern.ir.dim import ceil_div, dynamic
from convkern.ir.dtype import DType
from convkern.ir.problem import Problem
from convkern.ir.program import Launch, Program

THREADS = 256


def fill(dtype: DType, count: int, seed: int, target: Target) -> Program:
    """Writes `count` random elements to "out". One kernel serves all counts and seeds."""
    blocks = min(ceil_div(count, THREADS), 4 * target.multiprocessors)
    sizes = {"count": count, "seed": seed, "all_threads": blocks * THREADS}
    constants = {"dtype": dtype, **{name: dynamic(size) for name, size in sizes.items()}}
    launch = Launch("check/fill.cu", constants, {"out": "out"}, blocks, THREADS, wide=True)
    return Program((launch,))


class Judge:
    """The check of a result. Its program reads the problem's tensors, and writes to "verdict"."""

    def __init__(self, problem: Problem, target: Target, precision: str | None) -> None:
        launches, samples = zip(*problem.checks(target, precision), strict=True)
        self.program, self._samples = Program(launches), sum(samples)
        self.verdict_bytes = 8 * int(sum(each.blocks * each.threads for each in launches))
        self._elements = sum(tensor.size for tensor in problem.outputs)

    def fault(self, verdict: bytes) -> str | None:
        """What was wrong with the result, if anything."""
        unwritten, wrong = np.frombuffer(verdict, np.uint32).reshape(-1, 2).sum(0, np.uint64)
        if unwritten:
            count = min(unwritten, self._elements)  # Two parts may have counted one.
            return f"{count} of {self._elements} elements are unwritten or NaN"
        return f"{wrong} of {self._samples} checked elements are wrong" if wrong else None
