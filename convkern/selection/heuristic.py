"""The choice of an algorithm without timing any."""

from collections.abc import Iterable, Iterator
from itertools import islice

from convkern.kernels import (
    direct,
    direct_weights,
    fma,
    mma,
    phased,
    reduce,
    staged,
    staged_weights,
    wgmma,
)
from convkern.kernels.algorithm import Algorithm
from convkern.kernels.phased import Family
from convkern.kernels.program import Program
from convkern.problems import AnyProblem, Problem, is_empty, outputs_of, parts_of
from convkern.problems.companion import Companion
from convkern.problems.gradients import BiasGradient
from convkern.problems.target import Target
from convkern.selection import sharing
from convkern.selection.companions import KERNELS
from convkern.selection.options import Options

FAMILIES = (
    staged.candidates,
    staged_weights.candidates,
    direct.candidates,
    direct_weights.candidates,
    wgmma.candidates,
    mma.candidates,
    fma.candidates,
)
"""The most particular first. The last serves any contraction, with no workspace if need be."""
SPARE_WORKSPACE_BYTES = 64 << 20


def candidates(problem: AnyProblem, target: Target, options: Options) -> list[Algorithm]:
    """The algorithms that support the problem at the precision, whatever their workspace."""
    if isinstance(problem, Companion):
        return list(KERNELS[type(problem)].candidates(problem, target))
    return [each for _, offered in _offers(problem, target, options) for each in offered]


def _offers(
    problem: Problem, target: Target, options: Options
) -> Iterator[tuple[Family, Iterator[Algorithm]]]:
    assert options.precision
    task = problem, target, options.precision
    if isinstance(problem, BiasGradient):
        yield reduce.candidates, reduce.candidates(*task)
        return
    in_parts = len(parts_of(problem)) > 1
    for turn, family in enumerate(FAMILIES):
        yield family, phased.candidates(FAMILIES[turn:], *task) if in_parts else family(*task)


def workspace_limit(problem: AnyProblem, options: Options) -> int:
    if options.workspace_limit is not None:
        return options.workspace_limit
    tensors = (*problem.inputs, *outputs_of(problem))
    return 2 * sum(tensor.stored_bytes for tensor in tensors) + SPARE_WORKSPACE_BYTES


def build(algorithm: Algorithm, problem: AnyProblem, target: Target) -> Program:
    return Program() if is_empty(problem) else algorithm.build(problem, target)


def choose(problem: AnyProblem, target: Target, options: Options) -> tuple[Algorithm, Program]:
    """The candidate that the cost model likes best, of those within the workspace limit.

    It follows from the arguments alone. Earlier calls decide only whether its kernels are shared.
    """
    algorithm, own = _favourite(problem, target, options)
    if not (varying := sharing.varying_twin(problem, own, (target, options.precision))):
        return algorithm, own
    shared = algorithm.build_shared(problem, [varying], target)
    return algorithm, shared if shared.workspace_bytes <= workspace_limit(problem, options) else own


def _favourite(problem: AnyProblem, target: Target, options: Options) -> tuple[Algorithm, Program]:
    limit = workspace_limit(problem, options)

    def fitting(offered: Iterable[Algorithm]) -> Iterator[tuple[float, Algorithm, Program]]:
        """Those within the limit, the best estimate first."""
        for seconds, _, algorithm in sorted(
            (each.estimate(problem, target), rank, each) for rank, each in enumerate(offered)
        ):
            if (program := build(algorithm, problem, target)).workspace_bytes <= limit:
                yield seconds, algorithm, program

    if isinstance(problem, Companion):
        for _, algorithm, program in fitting(algorithms := candidates(problem, target, options)):
            return algorithm, program
        needed = min(build(each, problem, target).workspace_bytes for each in algorithms)
        raise ValueError(f"this needs {needed} bytes of workspace, but workspace_limit is {limit}")
    favourites: list[tuple[float, Algorithm, Program]] = []
    for family, offered in _offers(problem, target, options):
        favourites += islice(fitting(offered), 1)
        if favourites and favourites[-1][0] < _slower_floor(problem, target, family):
            break
    _, algorithm, program = min(favourites, key=lambda favourite: favourite[0])
    return algorithm, program


def _slower_floor(problem: Problem, target: Target, family: Family) -> float:
    """The least time that a family after this one could take."""
    if family not in (wgmma.candidates, mma.candidates):
        return 0
    lanes = target.mma_lanes if family is wgmma.candidates else target.fma_lanes
    return problem.flops / (2 * lanes * target.multiprocessors * target.clock_hz)


def insist(algorithm: object, problem: AnyProblem, target: Target, options: Options) -> Program:
    """The program of an algorithm that the caller names."""
    if not isinstance(algorithm, Algorithm):
        raise TypeError(f"algorithm must come from a plan or from find, got {algorithm!r}")
    if algorithm not in candidates(problem, target, options):
        raise ValueError(
            f"algorithm {algorithm} does not fit these arrays on {target.name} "
            f"at precision={options.precision!r}"
        )
    program = build(algorithm, problem, target)
    if program.workspace_bytes > (limit := workspace_limit(problem, options)):
        raise ValueError(
            f"algorithm {algorithm} needs {program.workspace_bytes} bytes of workspace, "
            f"but workspace_limit is {limit}"
        )
    return program
