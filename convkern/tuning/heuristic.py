"""The choice of an algorithm without timing any."""

from itertools import chain
from math import inf

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.problem import GemmProblem, Problem
from convkern.ir.program import Program
from convkern.jit import cache
from convkern.jit.render import lower
from convkern.kernels.cost import as_the_caller_sees
from convkern.kernels.epilogue.totals import with_reductions
from convkern.tuning import sharing
from convkern.tuning.options import Options

SPARE_WORKSPACE_BYTES = 64 << 20


def candidates(problem: Problem, target: Target, options: Options) -> list[Algorithm]:
    """The algorithms that support the problem at the precision, whatever their workspace."""
    task = problem, target, options.precision
    return [each for family in problem.families() for each in family.candidates(*task)]


def workspace_limit(problem: Problem, options: Options) -> int:
    if options.workspace_limit is not None:
        return options.workspace_limit
    tensors = *problem.inputs, *problem.outputs
    return 2 * sum(tensor.stored_bytes for tensor in tensors) + SPARE_WORKSPACE_BYTES


def build(algorithm: Algorithm, problem: Problem, target: Target) -> Program:
    if problem.is_empty:
        return Program()
    if not isinstance(problem, GemmProblem):
        return algorithm.build(problem, target)
    program = algorithm.build(problem, target) if problem.result.size else Program()
    return with_reductions(program, problem)


def choose(problem: Problem, target: Target, options: Options) -> tuple[Algorithm, Program]:
    """The favourite, and its program. Earlier calls decide only whether its kernels are shared."""
    algorithm = favourite(problem, target, options)
    return algorithm, own_or_shared(
        algorithm, build(algorithm, problem, target), problem, target, options
    )


def own_or_shared(
    algorithm: Algorithm, own: Program, problem: Problem, target: Target, options: Options
) -> Program:
    def shared(twin: Problem) -> Program:
        program = algorithm.build_shared(problem, [twin], target)
        return program if program.workspace_bytes <= workspace_limit(problem, options) else own

    if cache.KERNELS.is_read_only:  # It may have been filled with the sizes in another order.
        for program in chain([own], (shared(each.dynamic) for each in problem.size_classes())):
            if all(
                cache.holds(each.source, target.architecture) for each in lower(program).kernels
            ):
                return program
    twin = sharing.dynamic_twin(problem, own, (target, options.precision))
    return shared(twin) if twin else own


def with_wide_output(
    algorithm: Algorithm, program: Program, problem: Problem, target: Target
) -> Program | None:
    """The program, storing the same rounded values in the accumulator's type, if only a reduction
    at its end has to change."""
    if not (program.launches and (wide := problem.with_wide_output())):
        return None
    if lower(program) == lower(algorithm.build(problem, target)):
        return program.with_reduction_of(algorithm.build(wide, target))
    twin = algorithm.build_shared(wide, [next(wide.size_classes()).dynamic], target)
    return program.with_reduction_of(twin)


def favourite(problem: Problem, target: Target, options: Options) -> Algorithm:
    """The candidate that the cost model likes best, of those within the workspace limit."""
    limit, needs = workspace_limit(problem, options), []
    best, best_seconds = None, inf
    for family in problem.families():
        if best and best_seconds < as_the_caller_sees(family.lower_bound(problem, target), 1):
            continue
        offered = family.candidates(problem, target, options.precision)
        estimates = {each: each.estimate(problem, target) for each in offered}
        for algorithm in sorted(estimates, key=estimates.__getitem__):
            if estimates[algorithm] >= best_seconds:
                break
            needs.append(build(algorithm, problem, target).workspace_bytes)
            if needs[-1] <= limit:
                best, best_seconds = algorithm, estimates[algorithm]
    if best is None:
        raise ValueError(
            f"this needs {min(needs)} bytes of workspace, but workspace_limit is {limit}"
        )
    return best


def insist(algorithm: object, problem: Problem, target: Target, options: Options) -> Program:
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
