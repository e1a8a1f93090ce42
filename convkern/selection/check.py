"""The kernels that make up a search's data and check its results (see `templates/search/`)."""

import numpy as np

from convkern.kernels.addressing import Walk, needs_64_bits
from convkern.kernels.output import with_columns_contiguous
from convkern.kernels.program import Launch, Program
from convkern.problems import AnyProblem, Problem, outputs_of, parts_of
from convkern.problems.companion import Companion
from convkern.problems.contraction import ONES, Contraction, Operand
from convkern.problems.dtypes import DType
from convkern.problems.sizes import RunTime, ceil_div
from convkern.problems.target import Target
from convkern.selection.companions import KERNELS
from convkern.selection.tolerance import Tolerance

THREADS = 256
WARP = 32
MOST_TERMS = 1 << 26
"""Of all the sums that one check works out, which keeps it to about a millisecond."""
FEWEST_SAMPLES = 1024


def fill(dtype: DType, count: int, seed: int, target: Target) -> Program:
    """Writes `count` random elements to "out". One kernel serves all counts and seeds."""
    blocks = _blocks(count, target)
    sizes = {"count": count, "seed": seed, "all_threads": blocks * THREADS}
    constants = {"dtype": dtype, **{name: RunTime(size) for name, size in sizes.items()}}
    launch = Launch("search/fill.cu", constants, {"out": "out"}, blocks, THREADS, wide=True)
    return Program((launch,))


class Check:
    """Its program reads the problem's tensors, and writes to "verdict"."""

    def __init__(self, problem: AnyProblem, target: Target, precision: str | None) -> None:
        self._elements = sum(tensor.size for tensor in outputs_of(problem))
        self.program, self._samples, self.verdict_bytes = Program(), 0, 0
        if isinstance(problem, Companion):
            self._include(KERNELS[type(problem)].check(problem, target), self._elements)
        else:
            self._add_parts(problem, target, precision)

    def _add_parts(self, problem: Problem, target: Target, precision: str | None) -> None:
        for part in (parts := parts_of(problem)):
            c = with_columns_contiguous(part.contraction)
            # Later parts overwrite a first one of empty sums, so it is only asked for no NaN.
            overwritten = len(parts) > 1 and not c.count(c.depth)
            tolerance = Tolerance.of(problem.dtype, precision, c.count(c.depth))
            self._add(c, target, tolerance, None if overwritten else MOST_TERMS // len(parts))

    def fault(self, verdict: bytes) -> str | None:
        """What was wrong with the result, if anything."""
        unwritten, wrong = np.frombuffer(verdict, np.uint32).reshape(-1, 2).sum(0, np.uint64)
        if unwritten:
            count = min(unwritten, self._elements)  # Two parts may have counted one.
            return f"{count} of {self._elements} elements are unwritten or NaN"
        return f"{wrong} of {self._samples} checked elements are wrong" if wrong else None

    def _add(self, c: Contraction, target: Target, tolerance: Tolerance, terms: int | None) -> None:
        depth, elements = c.count(c.depth), c.count(c.batch + c.rows + c.columns)
        wanted = 0 if terms is None else max(terms // max(depth, WARP), FEWEST_SAMPLES)
        samples = min(elements, wanted)
        lanes = WARP if depth >= 8 * WARP else 1
        roles = {"a": c.a, "b": c.b, "bias": c.bias, "addend": c.addend, "result": c.out}
        operands = {role: operand for role, operand in roles.items() if operand}
        arrays = {role: each.name for role, each in operands.items() if each.name != ONES}
        launch = Launch(
            "search/check.cu",
            dict(
                c=c,
                operands=operands,
                walks={role: _walks(operand, c) for role, operand in operands.items()},
                samples=samples,
                lanes=lanes,
                tolerance=tolerance,
                first_verdict=self.verdict_bytes // 8,
            ),
            arrays | {"out": "verdict"},
            blocks=_blocks(max(elements, samples * lanes), target),
            threads=THREADS,
            scalars=("alpha", "beta") if c.scaled else (),
            wide=needs_64_bits(c),
        )
        self._include(launch, samples)

    def _include(self, launch: Launch, samples: int) -> None:
        self.program += Program((launch,))
        self._samples += samples
        self.verdict_bytes += 8 * launch.blocks * launch.threads


def _walks(operand: Operand, c: Contraction) -> dict[str, Walk]:
    groups = {"row": c.rows, "column": c.columns, "depth": c.depth}
    walks = {name: Walk.over(operand.forms, c.sizes, axes) for name, axes in groups.items()}
    return {"batch": Walk.over_batch(operand.forms, c), **walks}


def _blocks(threads: int, target: Target) -> int:
    return min(ceil_div(threads, THREADS), 4 * target.multiprocessors)
