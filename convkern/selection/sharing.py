"""When a problem stops getting kernels of its own."""

import threading
from collections.abc import Hashable

from convkern.problems import Problem
from convkern.problems.family import Family

_members: dict[Hashable, set[Hashable]] = {}
"""For each family, the sizes that came first."""
_lock = threading.Lock()


def specialised(problem: Problem) -> Problem:
    """The problem itself while its families are small, and else with its sizes left to run time.

    The answer for one problem never changes, so a shape keeps its algorithm.
    """
    sizes = tuple(tensor.shape for tensor in problem.inputs)
    families: list[Family[Problem]] = [*problem.families()]
    with _lock:
        for family in families:
            members = _members.setdefault(family.key, set())
            if sizes not in members and len(members) >= family.exact:
                return family.shared
        for family in families:
            _members[family.key].add(sizes)
    return problem
