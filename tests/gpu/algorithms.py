"""The candidates for a call on this GPU, and the ways in which tests choose among them."""

import random

from convkern.ops.fusion import traced
from convkern.ops.public import call_of
from convkern.runtime import driver
from convkern.runtime.executable import compile_ahead
from convkern.tuning import heuristic
from tests.candidates import by_family, candidates, options_of, picked

FEW = 2


def target():
    return driver.device(0).target


def families_of_this_gpu(*, under_auto=False):
    """Those for a wide forward pass or product: in float32 under "auto", or else in vectors."""
    capability = target().capability
    tensor_ops = {"Sm80Mma": capability >= 80, "Sm90Wgmma": capability == 90}
    present = {"Simt": True} | ({"GatherGemm": capability >= 80} if under_auto else tensor_ops)
    return {family for family, is_present in present.items() if is_present}


class Candidates:
    """Each method that returns a list of algorithms has compiled them, side by side."""

    def __init__(self, function, arguments):
        call = traced(call_of(function, **arguments))
        self.problem = call.describe().problem
        self.families = by_family(candidates(self.problem, target(), options_of(call)))

    def program(self, algorithm):
        return heuristic.build(algorithm, self.problem, target())

    def least_workspace(self):
        algorithms = (each for family in self.families.values() for each in family)
        return min(self.program(each).workspace_bytes for each in algorithms)

    def every(self, *, few_fma=False):
        families = dict(self.families)
        if few_fma and len(families.get("Simt", ())) > FEW:
            families["Simt"] = random.Random(str(self.problem)).sample(families["Simt"], FEW)
        return self._compiled(each for family in families.values() for each in family)

    def one_of_each_family(self, seed=None, *, among=None):
        """Random ones, or with no seed the cost model's favourites."""
        return self._compiled(
            picked(family, seed, self.problem, target())
            for name, family in self.families.items()
            if among is None or name in among
        )

    def variety(self):
        """Of each family, the favourite and one with the most kernels and workspace."""

        def extent(algorithm):
            program = self.program(algorithm)
            return len(program.launches), program.workspace_bytes

        return self._compiled(
            algorithm
            for family in self.families.values()
            for algorithm in (picked(family, None, self.problem, target()), max(family, key=extent))
        )

    def _compiled(self, algorithms):
        algorithms = list(dict.fromkeys(algorithms))
        assert algorithms
        compile_ahead([self.program(each) for each in algorithms], target().architecture)
        return algorithms
