"""Runs the cases of `tests.cases` on the GPU."""

import numpy as np

import convkern as ck
from tests.gpu.algorithms import Candidates
from tests.gpu.memory import cupy, download, guarded_allocations

ANY_WORKSPACE = 2**40


class OnDevice:
    """A case's arrays on the GPU, with their guard bands."""

    def __init__(self, case):
        self.case = case
        self.memories = {name: cupy.asarray(array.memory) for name, array in case.arrays.items()}
        self.arguments = case.arguments(self.memories, cupy)

    def call(self, **changes):
        return self.case.function(**self.arguments | changes)

    def check(self, note=""):
        """Asserts that `out` is right, and that no other byte has changed."""
        self.case.check({name: memory.get() for name, memory in self.memories.items()}, note)

    def is_untouched(self):
        arrays = self.case.arrays.items()
        return all((self.memories[name].get() == array.memory).all() for name, array in arrays)


def candidates_of(case):
    return Candidates(case.function, OnDevice(case).arguments)


def check(case, algorithms=(None,)):
    """Runs each algorithm on fresh arrays. None is the library's own choice."""
    for algorithm in algorithms:
        placed = OnDevice(case)
        with guarded_allocations(algorithm), ck.options(workspace_limit=ANY_WORKSPACE):
            assert placed.call(algorithm=algorithm) is placed.arguments["out"]
        placed.check(algorithm)


def on_device(function, **arguments):
    arrays = {name: cupy.asarray(a) for name, a in arguments.items() if isinstance(a, np.ndarray)}
    return function(**arguments | arrays).get()


def check_each_family(case, seed=None):
    if not case.function.__name__.endswith("grad_bias"):
        return check(case, candidates_of(case).one_of_each_family(seed))
    for limit in (None, 0):  # It takes no algorithm, but has one with workspace and one without.
        placed = OnDevice(case)
        with ck.options(workspace_limit=limit):
            placed.call()
        placed.check()


def result_of(function, arguments, algorithm=None):
    """A newly allocated result, copied to the host."""
    with guarded_allocations(algorithm), ck.options(workspace_limit=ANY_WORKSPACE):
        result = function(**arguments | {"algorithm": algorithm, "out": None})
    return download(result)


def inputs_of(case):
    """A case's keyword arguments without `out`, on the host."""
    return {name: value for name, value in case.arguments().items() if name != "out"}
