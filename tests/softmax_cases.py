"""Calls of softmax and its kin with known answers, for the CPU, the emulator and the GPU alike."""

import ml_dtypes
import numpy as np

import convkern as ck
from convkern.kernels.softmax.bundles import Bundles
from convkern.kernels.softmax.held import Held
from convkern.kernels.softmax.streamed import Streamed
from convkern.ops.public import call_of
from convkern.tuning.options import Options
from tests.candidates import candidates, picked
from tests.cases import Case
from tests.guarded import DENSE, Guarded, Placement

FORWARD = (ck.softmax, ck.log_softmax)
FORWARD_OF = {ck.softmax_grad: ck.softmax, ck.log_softmax_grad: ck.log_softmax}
FUNCTIONS = (*FORWARD, *FORWARD_OF)
ROUNDINGS = 8
"""How many of the accumulator's epsilons a result may be off, as a share of its scale."""


class ExactAboutInfinity(Case):
    """A result that is not finite must be the same NaN or infinity."""

    def check_result(self, result, note=""):
        super().check_result(result, note)
        special = ~np.isfinite(self.expected)
        np.testing.assert_array_equal(result[special].astype(float), self.expected[special], note)


@np.errstate(all="ignore")
def reference(function, axis, x, dy=None):
    """The answer for float64 arrays, and the scale of each element's rounding errors."""

    def total(terms):
        return terms.astype(np.longdouble).sum(axis, keepdims=True).astype(float)

    if function is ck.softmax_grad:
        return x * (dy - total(x * dy)), abs(x) * (abs(dy) + total(abs(x * dy)))
    if function is ck.log_softmax_grad:
        return dy - np.exp(x) * total(dy), abs(dy) + np.exp(x) * total(abs(dy))
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    logs = shifted - np.log(total(np.exp(shifted)))
    if function is ck.log_softmax:
        return logs, 1 - logs
    y = np.exp(shifted) / total(np.exp(shifted))
    return y, np.where(y, y * (1 - shifted / 4), 0)


def case_of(function, logits, axis=-1, placements=None, output="out"):
    """A gradient is taken at the forward result of the logits, for a random `dy`."""
    dtype, placements = logits.dtype, placements or {}
    arrays = {"x": logits}
    if function in FORWARD_OF:
        y, _ = reference(FORWARD_OF[function], axis, logits.astype(float))
        arrays = {"y": y.astype(dtype), "dy": normal(logits.shape, dtype, seed=1)}
        placements = {"y": placements.get("x", DENSE)} | placements
    guarded = {name: Guarded(a, placements.get(name, DENSE)) for name, a in arrays.items()}
    expected, scale = reference(function, axis, *(array.values for array in guarded.values()))
    if output == "out":
        guarded["out"] = Guarded.unwritten(logits.shape, dtype, placements.get("out", DENSE))
    limits, inner = ml_dtypes.finfo(dtype), np.finfo(np.promote_types(dtype, np.float32))
    rounding = np.maximum(float(limits.eps) * abs(expected) / 2, float(limits.smallest_subnormal))
    roundings = ROUNDINGS * (8 if dtype.itemsize == 2 else 1)
    tolerance = roundings * float(inner.eps) * scale + rounding
    return ExactAboutInfinity(function, guarded, {"axis": axis}, output, expected, tolerance)


def normal(shape, dtype=np.float32, seed=0):
    return (3 * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def hard_logits(shape, axis=-1, dtype=np.float32):
    """The first ten lines are each hard in their own way. There must be more, to stay right."""
    logits = normal(shape, dtype)
    moved = np.moveaxis(logits, axis, -1)
    lines = [moved[index] for index in np.ndindex(moved.shape[:-1])]
    length, largest = shape[axis], ml_dtypes.finfo(dtype).max
    lines[0][:] = np.random.default_rng(2).random(length) - min(1e7, float(largest) / 2)
    lines[1][::2] = -np.inf
    lines[2][:] = -np.inf
    lines[3][:-1] = -np.inf
    lines[4][1:] = -np.inf
    lines[5][length // 2] = np.nan
    lines[6][-1] = np.inf
    lines[7][:] = -largest
    lines[8][length // 3] = largest / 2
    lines[9][:] = np.linspace(-110, 0, length)  # Its results pass through the subnormals.
    assert len(lines) > 10
    return logits


def everywhere(placement):
    return dict.fromkeys(("x", "dy", "out"), placement)


VIEWS = {
    "one past the start": ((5, 72), -1, everywhere(Placement(shift=1))),
    "only the input shifted": ((5, 75), -1, {"x": Placement(shift=1)}),
    "padded rows": ((5, 70), -1, {"x": Placement(margin=2), "out": Placement(margin=6)}),
    "reversed and sliced": ((3, 4, 37), 1, everywhere(Placement(steps=(-1, 2, -1)))),
    "reversed rows": ((6, 67), -1, everywhere(Placement(steps=(-1, 1)))),
    "channels last": ((2, 24, 3, 5), 1, everywhere(Placement(order=(0, 2, 3, 1)))),
    "orders that differ": (
        (3, 12, 4, 8),
        1,
        {"x": Placement(order=(0, 2, 3, 1)), "dy": Placement(order=(3, 2, 1, 0))},
    ),
    "broadcast": ((7, 40), -1, {"x": Placement(repeated=0), "dy": Placement(repeated=1)}),
    "one element a line": ((70, 1), -1, {}),
    "one line": ((45,), 0, {}),
}
"""The shape, the axis and the placements. That of `x` is also that of a gradient's `y`."""


def view_case(name, function, dtype=np.float32):
    shape, axis, placements = VIEWS[name]
    return case_of(function, normal(shape, dtype), axis, placements)


def _held(test):
    return lambda each, layout: isinstance(each, Held) and test(each, layout)


def _streamed(split):
    return lambda each, _: isinstance(each, Streamed) and bool(each.fill) == split


ROUTES = {
    "tiny rows": ((300, 6), 1, _held(lambda a, _: a.turns > 1 and a.workers > 1)),
    "ragged rows in a warp": ((13, 215), 1, _held(lambda a, lay: lay.ragged and a.workers <= 32)),
    "rows in a block": ((11, 2000), 1, _held(lambda a, _: a.workers > 32 and a.cluster == 1)),
    "rows in a cluster": ((11, 9001), 1, _held(lambda a, _: a.cluster > 1)),
    "streamed rows": ((11, 9001), 1, _streamed(split=False)),
    "split rows": ((11, 17_001), 1, _streamed(split=True)),
    "inner axis in a thread": ((3, 5, 200), 1, _held(lambda a, _: a.workers == 1)),
    "odd inner axis in a block": ((3, 215, 15), 1, _held(lambda a, _: a.lanes * a.workers > 32)),
    "inner axis in a cluster": ((700, 72), 0, _held(lambda a, _: a.cluster > 1)),
    "streamed inner axis": ((700, 72), 0, _streamed(split=False)),
    "split inner axis": ((3000, 24), 0, _streamed(split=True)),
}
"""The shape, the axis, and what tells the algorithms that take the route."""


def route_case(name, function, dtype, target):
    """Hard lines, and the favourite among the route's algorithms, or None if the GPU has none."""
    shape, axis, takes_it = ROUTES[name]
    case = case_of(function, hard_logits(shape, axis, dtype), axis)
    problem = call_of(function, **case.arguments()).describe().problem
    offered = candidates(problem, target, Options())
    fitting = [each for each in offered if takes_it(each, Bundles(problem, each.vector))]
    assert fitting or ("cluster" in name and target.capability != 90), f"{name} has no algorithm"
    return case, picked(fitting, None, problem, target) if fitting else None
