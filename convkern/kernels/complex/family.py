"""The kernel families of a complex problem."""

from convkern.ir.algorithm import KernelFamily
from convkern.ir.problem import GemmProblem
from convkern.kernels.complex import four_m, one_m


def families(problem: GemmProblem) -> list[KernelFamily]:
    return [*one_m.families(problem), *four_m.families(problem)]
