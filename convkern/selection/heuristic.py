"""The choice of an algorithm without timing any."""

from convkern.kernels import fma
from convkern.kernels.algorithm import Algorithm
from convkern.kernels.program import Program
from convkern.problems import Problem
from convkern.problems.target import Target
from convkern.selection.options import Options
from convkern.selection.sharing import specialised

FAMILIES = (fma.candidates,)
SPARE_WORKSPACE_BYTES = 64 << 20


def candidates(problem: Problem, target: Target, options: Options) -> list[Algorithm]:
    """The algorithms that support the problem at the precision, whatever their workspace."""
    assert options.precision
    return [each for family in FAMILIES for each in family(problem, target, options.precision)]


def workspace_limit(problem: Problem, options: Options) -> int:
    if options.workspace_limit is not None:
        return options.workspace_limit
    tensors = (*problem.inputs, problem.out)
    return 2 * sum(tensor.nbytes for tensor in tensors) + SPARE_WORKSPACE_BYTES


def build(algorithm: Algorithm, problem: Problem, target: Target) -> Program:
    return algorithm.build(problem, target) if problem.out.size else Program()


def choose(problem: Problem, target: Target, options: Options) -> tuple[Algorithm, Program]:
    """The candidate that the cost model likes best, of those within the workspace limit."""
    limit = workspace_limit(problem, options)
    problem = specialised(problem)
    ranked = sorted(candidates(problem, target, options), key=lambda a: a.estimate(problem, target))
    built = ((algorithm, build(algorithm, problem, target)) for algorithm in ranked)
    return next(pair for pair in built if pair[1].workspace_bytes <= limit)


def insist(algorithm: object, problem: Problem, target: Target, options: Options) -> Program:
    """The program of an algorithm that the caller names."""
    if not isinstance(algorithm, Algorithm):
        raise TypeError(f"algorithm must come from a plan or from find, got {algorithm!r}")
    for version in (problem, *(family.shared for family in problem.families())):
        if algorithm in candidates(version, target, options):
            program = build(algorithm, version, target)
            if program.workspace_bytes > (limit := workspace_limit(problem, options)):
                raise ValueError(
                    f"algorithm {algorithm} needs {program.workspace_bytes} bytes of workspace, "
                    f"but workspace_limit is {limit}"
                )
            return program
    raise ValueError(
        f"algorithm {algorithm} does not fit these arrays on {target.name} "
        f"at precision={options.precision!r}"
    )
