"""Results as flat records, and those as JSON or CSV."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import NamedTuple

from convkern.profiler.report import Report

Record = dict[str, object]

_FORMULA_STARTS = ("=", "+", "-", "@")


class Result(NamedTuple):
    name: str
    direction: str
    outcome: Report | str
    """The report, or why there is none."""

    @property
    def title(self) -> str:
        return title_of(self.name, self.direction)

    def record(self) -> Record:
        head: Record = {"name": self.name, "direction": self.direction}
        if isinstance(report := self.outcome, str):
            return head | {"failure": report}
        rates = "seconds", "spread", "flops_per_second", "bytes_per_second", "efficiency"
        return head | {
            **{name: getattr(report, name) for name in rates},
            "algorithm": str(report.algorithm),
            "pipe": report.pipe.value,
            "products": report.products,
            "peak_flops_per_second": report.peak.per_second,
            "peak_is_measured": report.peak.is_measured,
            "flops_per_byte": report.intensity,
            "bound": report.bound,
            "share_of_roof": report.share_of_roof,
            **{f"lost_to_{cause}": share for cause, share in report.losses._asdict().items()},
            "kernel_seconds": report.kernels,
            "fell_back": report.fell_back,
            "error": report.error if isfinite(report.error or 0) else str(report.error),
            **{f"peer_{key}": value for key, value in report.peer._asdict().items()},
            "speedup": report.speedup,
            "tf32_speedup": report.tf32_speedup,
        }


def title_of(name: str, direction: str) -> str:
    return printable(name) + f" {direction}" * (direction != "forward")


def printable(text: str) -> str:
    """The text, with escapes for whatever a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def as_json(settings: Mapping[str, object], records: Sequence[Record]) -> str:
    return json.dumps({**settings, "layers": records}, indent=1, allow_nan=False) + "\n"


def as_csv(records: Sequence[Record]) -> str:
    text = io.StringIO()
    columns = list(dict.fromkeys(key for record in records for key in record))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in each.items()} for each in records)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet takes a leading apostrophe to mean text."""
    if isinstance(value, Mapping):
        return " ".join(f"{key}={each:.4g}" for key, each in value.items())
    if not isinstance(value, str):
        return value
    # One that splits at semicolons would start a cell there too.
    parts = printable(value).split(";")
    return ";".join("'" * part.lstrip(' "').startswith(_FORMULA_STARTS) + part for part in parts)
