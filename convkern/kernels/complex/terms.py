"""The four real products that make up a complex one. Part 0 is the real, and 1 the imaginary."""

from itertools import product
from typing import NamedTuple

from convkern.ir.problem import GemmProblem


class Term(NamedTuple):
    """A part of the result gains `sign` times the product of a part of each input."""

    first: int
    second: int
    result: int
    sign: int


def terms(problem: GemmProblem) -> list[Term]:
    """The two of the real part, and then the two of the imaginary. Each pair starts with a plus."""
    conjugates_first, conjugates_second = (each == problem.conjugated for each in problem.inputs)
    every = (
        Term(i, j, i ^ j, (-1) ** (i * j + i * conjugates_first + j * conjugates_second))
        for i, j in product((0, 1), repeat=2)
    )
    return sorted(every, key=lambda term: (term.result, -term.sign))
