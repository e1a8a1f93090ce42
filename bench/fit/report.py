"""What a fit has changed: the constants, the errors, and the regret of the choice.

A case's regret is the device time of the choice over that of the fastest, among those timed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from bench.fit.constants import Values, set_to
from bench.fit.measuring import family
from bench.fit.samples import NO_HOST, Sample, Vector, log_errors
from bench.fit.timings import Case

WORST = 12


class Choice(NamedTuple):
    chosen: Sample
    fastest: Sample

    @property
    def regret(self) -> float:
        return self.chosen.seconds / self.fastest.seconds


def choices(samples: Sequence[Sample], values: Values) -> list[Choice]:
    cases: dict[Case, list[Sample]] = defaultdict(list)
    for sample in samples:
        cases[sample.case].append(sample)
    with set_to(values):
        return [
            Choice(min(timed, key=Sample.estimate), min(timed, key=lambda each: each.seconds))
            for timed in cases.values()
        ]


def report(samples: Sequence[Sample], old: Values, new: Values) -> Iterator[str]:
    yield f"{'Constant':<44}{'old':>10}{'new':>10}"
    yield from (f"{each!s:<44}{old[each]:>10.4g}{new[each]:>10.4g}" for each in old)

    yield _heading("Estimate over time", "samples", "median", "median error", "90% within")
    errors = [log_errors(samples, values) for values in (old, new)]
    families = np.array([family(sample.algorithm) for sample in samples])
    groups = {name: families == name for name in sorted({*families})}
    for name, members in (groups | {"all": np.full(len(samples), True)}).items():
        yield f"{name:<44}{members.sum():>8}" + _changes(*(_errors(e[members]) for e in errors))

    yield _heading("Regret", "cases", "mean", "share over 1.1", "most")
    for name, host in (("untuned choice", {}), ("with the host's time left out", NO_HOST)):
        before, after = (choices(samples, {**values, **host}) for values in (old, new))
        yield f"{name:<44}{len(after):>8}" + _changes(_regrets(before), _regrets(after))

    yield "\nThe worst choices under the new constants"
    for each in sorted(choices(samples, new), key=lambda each: -each.regret)[:WORST]:
        yield f"{each.regret:5.2f}  {each.chosen.case}"
        yield from map(_timed, each)

    yield "\nThe worst estimates under the new constants"
    for index in np.argsort(-abs(errors[1]))[:WORST]:
        yield f"{np.exp(errors[1][index]):5.2f}  {samples[index].case}\n{_timed(samples[index])}"


def _errors(logs: Vector) -> list[float]:
    return [*np.exp([np.median(logs), *np.percentile(abs(logs), (50, 90))])]


def _regrets(made: Sequence[Choice]) -> list[float]:
    regrets = [each.regret for each in made]
    return [geometric_mean(regrets), sum(r > 1.1 for r in regrets) / len(regrets), max(regrets)]


def _heading(title: str, count: str, *columns: str) -> str:
    return f"\n{title:<44}{count:>8}" + "".join(column.rjust(18) for column in columns)


def _changes(before: Sequence[float], after: Sequence[float]) -> str:
    return "".join(f"{a:.3f} to {b:.3f}".rjust(18) for a, b in zip(before, after, strict=True))


def _timed(sample: Sample) -> str:
    return f"{1e6 * sample.seconds:14.1f} us  {sample.algorithm}"
