"""Calls with known answers, for the emulator and the GPU alike."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import convkern as ck
from tests import reference
from tests.guarded import DENSE, Guarded

DTYPES = tuple(map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)))

SUM_ERRORS = {"float64": 2e-15, "ieee": 6e-7, "auto": 2e-6, "tf32": 2e-3}
"""How far a sum may be off, as a share of the sum of its terms' magnitudes."""


@dataclass(frozen=True)
class Case:
    function: Callable
    arrays: dict[str, Guarded]
    settings: dict
    output: str
    """Which of the arrays is passed as `out`."""
    expected: np.ndarray
    tolerance: np.ndarray | float
    """For each element."""

    def __str__(self):
        arrays = (
            f"{name}={array.dtype}{array.shape} in {array.placement}"
            for name, array in self.arrays.items()
        )
        return f"{self.function.__name__}({', '.join(arrays)}, {self.settings})"

    def memories(self):
        """Fresh bytes for each array, with its guard bands."""
        return {name: array.copy_of_memory() for name, array in self.arrays.items()}

    def arguments(self, memories=None, library=np):
        """The function's keyword arguments, with the arrays as views of `memories`."""
        memories = memories or self.memories()
        views = {name: array.view(memories[name], library) for name, array in self.arrays.items()}
        return views | self.settings | {"out": views[self.output]}

    def check(self, memories, note=""):
        """Asserts that the output is right, and that no other byte has changed."""
        note = f"{self} {note}"
        for name, array in self.arrays.items():
            if name == self.output:
                assert array.guards_are_intact(memories[name]), f"written outside `out`: {note}"
            else:
                assert np.array_equal(memories[name], array.memory), f"{name} has changed: {note}"
        self.check_result(self.arrays[self.output].view(memories[self.output]), note)

    def check_result(self, result, note=""):
        assert (result.shape, result.dtype) == (self.expected.shape, self.arrays[self.output].dtype)
        with np.errstate(invalid="ignore"):
            result = result.astype(complex if result.dtype.kind == "c" else float)
            close = abs(result - self.expected) <= self.tolerance
        wrong = np.argwhere(np.where(np.isfinite(self.expected), ~close, np.isfinite(result)))
        assert not len(wrong), (
            f"{len(wrong)} of {result.size} elements are wrong, the first at {wrong[0]}: "
            f"{result[tuple(wrong[0])]} for {self.expected[tuple(wrong[0])]}: {note}"
        )


def make_case(function, arrays, placements=None, *, output="out", exact=False, **settings):
    """The case of `function(**arrays, **settings)`, with the arrays placed as given.

    `output` may name an input that is to be updated in place. Otherwise `out` starts as NaN.
    """
    placements = placements or {}
    guarded = {name: Guarded(a, placements.get(name, DENSE)) for name, a in arrays.items()}
    dtype = next(iter(arrays.values())).dtype
    values = {name: array.values for name, array in guarded.items()}
    expected = expected_of(function, values, settings)
    if output == "out":
        guarded["out"] = Guarded.unwritten(expected.shape, dtype, placements.get("out", DENSE))
    tolerance = 0.0 if exact else _tolerance(function, values, settings, expected, dtype)
    return Case(function, guarded, settings, output, expected, tolerance)


@np.errstate(all="ignore")
def expected_of(function, values, settings):
    """The float64 answer to a call with float64 arrays."""
    meaning = {name: value for name, value in settings.items() if name != "precision"}
    return np.asarray(_DEFINITIONS[function](**values, **meaning))


def function_for(name, filters):
    """The library's function for filters of this shape. `name` has a field for the rank."""
    return getattr(ck, name.format(len(filters) - 2))


def normal(seed, dtype=np.float32, **shapes):
    """Normally distributed arrays, by name. `seed` may be a generator."""
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}


def _tolerance(function, values, settings, expected, dtype):
    """The error of the sum, which no activation enlarges by much, and one rounding."""
    linear = {name: value for name, value in settings.items() if name != "activation"}
    linear |= {name: abs(settings[name]) for name in ("alpha", "beta") if name in settings}
    magnitude = expected_of(function, {name: abs(v) for name, v in values.items()}, linear)
    if dtype == np.float32:
        default = "ieee" if function in (ck.sgemm, ck.matmul) else "auto"
        kind = settings.get("precision") or default
    else:
        kind = "float64" if dtype == np.float64 else "auto"
    limits = ml_dtypes.finfo(dtype)
    rounding = np.maximum(float(limits.eps) * abs(expected), float(limits.smallest_subnormal)) / 2
    return SUM_ERRORS[kind] * magnitude + rounding


def _sgemm(a, b, c=None, alpha=1.0, beta=1.0, trans_a=False, trans_b=False):
    product = alpha * ((a.T if trans_a else a) @ (b.T if trans_b else b))
    return product if c is None or beta == 0 else product + beta * c


_DEFINITIONS = {
    **{getattr(ck, name): getattr(reference, name) for name in ck.__all__ if "conv" in name},
    ck.sgemm: _sgemm,
    ck.matmul: lambda a, b: a @ b,
}
