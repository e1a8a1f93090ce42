"""The algorithms that can serve a call, so that no test has to name one."""

import random

from convkern import Algorithm
from convkern.ops.dispatch import effective
from convkern.ops.fusion import traced
from convkern.ops.public import call_of
from convkern.tuning.heuristic import build, candidates
from convkern.tuning.options import current_options


def options_of(call):
    return effective(call, current_options())


def candidates_for(target, function, /, *args, **kwargs):
    """Every algorithm for `function(*args, **kwargs)` at its exact sizes."""
    call = traced(call_of(function, *args, **kwargs))
    return candidates(call.describe().problem, target, options_of(call))


def family_of(algorithm):
    """For an algorithm in parts, that of its last part."""
    parts = getattr(algorithm, "parts", None)
    return family_of(parts[-1]) if parts else type(algorithm).__name__


def is_fp16x3(algorithm):
    return getattr(algorithm, "math", None) == "fp16x3"


def by_family(algorithms):
    families = {}
    for algorithm in algorithms:
        families.setdefault(family_of(algorithm), []).append(algorithm)
    return families


def picked(algorithms, pick, problem, target):
    """`pick` if it is an algorithm, a random one if it is a seed, and the favourite if None."""
    if pick is None:
        return min(algorithms, key=lambda algorithm: algorithm.estimate(problem, target))
    if isinstance(pick, Algorithm):
        assert pick in algorithms, f"{pick} is no candidate"
        return pick
    return random.Random(pick).choice(algorithms)


def program_of(algorithm, problem, target, size_class=None):
    """`size_class` is the index of the size class whose shared kernels are wanted, if any."""
    if size_class is None or problem.is_empty or problem.epilogue.channels:
        return build(algorithm, problem, target)
    twin = list(problem.size_classes())[size_class].dynamic
    return algorithm.build_shared(problem, [twin], target)
