"""Untuned choices on disk, as weighing a whole model's candidates takes seconds in each process."""

import pickle
from functools import cache
from pathlib import Path

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.problem import Problem
from convkern.jit.cache import CHOICES
from convkern.jit.storage import digest
from convkern.tuning import heuristic
from convkern.tuning.options import Options

_DECIDING = "arch", "ir", "kernels", "ops", "tuning"
"""The folders whose code a choice follows from."""


def favourite(problem: Problem, target: Target, options: Options) -> Algorithm:
    """What `heuristic.favourite` gives."""
    key = digest(*map(repr, (problem, target, options)), _code())
    if stored := CHOICES.read(key):
        return pickle.loads(stored)  # type: ignore[no-any-return]
    algorithm = heuristic.favourite(problem, target, options)
    CHOICES.write(key, pickle.dumps(algorithm))
    return algorithm


@cache
def _code() -> str:
    package = Path(__file__).parents[1]
    files = sorted(file for folder in _DECIDING for file in (package / folder).rglob("*.py"))
    return digest(*(file.read_text(encoding="utf-8") for file in files))
