"""Robust least squares of the log errors, over the logarithms of the constants."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from math import exp

import numpy as np
from scipy.optimize import least_squares

from bench.fit.constants import Constant, Values, set_to
from bench.fit.measuring import family
from bench.fit.samples import NO_HOST, Sample, Vector, log_errors

OUTLIER = 0.1
"""The log error beyond which a sample's weight falls off."""
STIFFNESS = 0.4
"""The log error that weighs as much as a change by a factor of e. It holds unused constants."""
SHARED = 0.6
"""How much of a case's median error is forgiven, as an error that all share changes no choice."""
TYPICAL_SECONDS, EMPHASIS = 20e-6, 0.3
"""A long sample weighs more, as such layers take most of a model's time."""
LEAST_GAIN, LONGEST_STEP = 0.01, 0.7
NUDGE = 1e-3
PROBES = 24
"""How many samples of a family are enough to show which constants the caches depend on."""


def fit(samples: Sequence[Sample], start: Values, rounds: int = 6) -> dict[Constant, float]:
    """Gauss-Newton. Slopes are costly, so each round solves its linear model to the end."""
    families = defaultdict(list)
    for sample in samples:
        families[family(sample.algorithm)].append(sample)
    cached = {name: _cached(alike, start) for name, alike in families.items()}

    def values(logs: Vector) -> dict[Constant, float]:
        return {each: start[each] * exp(log) for each, log in zip(start, logs, strict=True)}

    def residuals(logs: Vector, errors: Vector) -> Vector:
        return np.concatenate([_within_cases(samples, errors, errors), STIFFNESS * logs])

    def point(logs: Vector) -> tuple[Vector, Vector]:
        return logs, log_errors(samples, values(logs))

    logs, errors = point(np.zeros(len(start)))
    for _ in range(rounds):
        now = residuals(logs, errors)
        slopes = _within_cases(samples, errors, _jacobian(samples, values(logs), cached))
        step = _step(now, np.vstack([slopes, STIFFNESS * np.eye(len(start))]))
        tries = (point(logs + step / n) for n in (1, 2, 4))
        if not (better := next((p for p in tries if _loss(residuals(*p)) < _loss(now)), None)):
            break
        gain, (logs, errors) = 1 - _loss(residuals(*better)) / _loss(now), better
        if gain < LEAST_GAIN:
            break
    return {each: float(f"{value:.3g}") for each, value in values(logs).items()}


def _within_cases(samples: Sequence[Sample], errors: Vector, rows: Vector) -> Vector:
    """Each sample's weighted row, less a share of that whose error is its case's median."""
    ends = np.cumsum([len([*alike]) for _, alike in groupby(sample.case for sample in samples)])
    medians = np.empty_like(rows)
    for case in np.split(np.arange(len(samples)), ends[:-1]):
        ranked = case[np.argsort(errors[case])]
        medians[case] = (rows[ranked[(len(case) - 1) // 2]] + rows[ranked[len(case) // 2]]) / 2
    weights = np.array([(sample.seconds / TYPICAL_SECONDS) ** EMPHASIS for sample in samples])
    return np.asarray((rows - SHARED * medians).T * weights).T


def _loss(residuals: Vector) -> float:
    """Quadratic in small residuals, and linear in large ones: SciPy's `soft_l1`."""
    return float(np.sum(np.hypot(residuals, OUTLIER) - OUTLIER))


def _step(residuals: Vector, slopes: Vector) -> Vector:
    solution = least_squares(
        lambda step: residuals + slopes @ step,
        np.zeros(slopes.shape[1]),
        lambda _: slopes.copy(),  # SciPy scales it in place.
        bounds=(-LONGEST_STEP, LONGEST_STEP),
        loss="soft_l1",
        f_scale=OUTLIER,
    )
    return np.asarray(solution.x)


def _cached(samples: Sequence[Sample], values: Values) -> set[Constant]:
    """The constants that go into something that the caches of these samples' family keep."""
    probes, name = samples[:: -(-len(samples) // PROBES)], family(samples[0].algorithm)
    warm, fresh = (_jacobian(probes, values, {name: cached}) for cached in ((), values))
    return {each for each, differs in zip(values, (warm != fresh).any(0), strict=True) if differs}


def _jacobian(
    samples: Sequence[Sample], values: Values, cached_by_family: Mapping[str, Collection[Constant]]
) -> Vector:
    """A sample's nudges come together, as an estimate is many times as fast from warm caches."""
    modules = [[*each] for _, each in groupby(values, lambda constant: constant.module)]

    def slopes(sample: Sample) -> Iterator[float]:
        cached = cached_by_family[family(sample.algorithm)]

        def slope(*constants: Constant) -> float:
            # Unequal nudges cannot cancel.
            moved = {c: values[c] * exp(NUDGE / turn**0.5) for turn, c in enumerate(constants, 1)}
            if cached:
                sample.log_error()  # It fills the caches again after a fresh nudge.
            with set_to(moved, fresh=any(each in cached for each in constants)):
                return (sample.log_error() - error) / NUDGE

        error = sample.log_error()
        for constants in modules:
            yield from map(slope, constants) if slope(*constants) else [0.0] * len(constants)

    with set_to({**values, **NO_HOST}):
        return np.array([[*slopes(sample)] for sample in samples])
