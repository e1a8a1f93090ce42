"""What a table shows of each report, in a terminal or on a page."""

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean

from convkern.profiler.output.records import Result, printable
from convkern.profiler.report import Report


def _optional(value: float | None, style: str, unit: float = 1) -> str:
    return "-" if value is None else format(value / unit, style)


Columns = dict[str, Callable[[Report], str]]

_ALWAYS: Columns = {
    "us": lambda r: f"{r.seconds * 1e6:.1f}",
    "Spread": lambda r: f"{r.spread:.1%}",
    "TFLOP/s": lambda r: f"{r.flops_per_second / 1e12:.1f}",
    "GB/s": lambda r: f"{r.bytes_per_second / 1e9:.0f}",
    "Peak": lambda r: f"{r.efficiency:.0%}",
    "Roof": lambda r: f"{r.share_of_roof:.0%}",
    "Tiles": lambda r: f"{r.losses.partial_tiles:.0%}",
    "Wave": lambda r: f"{r.losses.last_wave:.0%}",
    "Passes": lambda r: f"{r.losses.other_passes:.0%}",
    "Error": lambda r: _optional(r.error, ".0e"),
    "Peer us": lambda r: _optional(r.peer_seconds, ".1f", 1e-6),
    "Speed-up": lambda r: _optional(r.speedup, ".2f"),
}
_WITH_TF32: Columns = {
    "TF32 us": lambda r: _optional(r.peer.tf32_seconds, ".1f", 1e-6),
    "TF32 speed-up": lambda r: _optional(r.tf32_speedup, ".2f"),
}


def numeric(results: Sequence[Result]) -> Columns:
    """The columns of numbers that these results fill."""
    has_tf32 = any(report.tf32_speedup for report in _reports(results))
    return _ALWAYS | _WITH_TF32 if has_tf32 else _ALWAYS


def remark(result: Result) -> str:
    """What ran and what bounds it, or why nothing ran."""
    if isinstance(report := result.outcome, str):
        return f"failed: {printable(report)}"
    fallback = ", fell back to FMA in part" * report.fell_back
    return f"{report.algorithm}{fallback}; {report.pipe_label}; {report.bound} roof"


def numbers(result: Result, columns: Columns) -> list[str]:
    report = result.outcome
    return ["" if isinstance(report, str) else cell(report) for cell in columns.values()]


def notes(results: Sequence[Result]) -> Iterator[str]:
    """What goes under a table."""
    reports = _reports(results)
    if not reports:
        return
    basis = reports[0].peak.basis
    yield f"Peak: the share of the pipe in use, {basis}. Roof: the share of the roofline."
    yield "Tiles, Wave, Passes: what is lost to partial tiles, the last wave and other passes."
    untimed = (report.peer._replace(seconds=None, tf32_seconds=None) for report in reports)
    for peer in dict.fromkeys(untimed):
        failure = f": {printable(peer.failure)}" if peer.failure else ""
        yield f"Peer: {peer.name}, {peer.math}{failure}"
    if speedups := [report.speedup for report in reports if report.speedup]:
        yield _mean(speedups)
    if speedups := [report.tf32_speedup for report in reports if report.tf32_speedup]:
        yield f"TF32: the peer with TF32 on, which is less precise. {_mean(speedups)}"


def _mean(speedups: Sequence[float]) -> str:
    return f"Speed-up, as the geometric mean of {len(speedups)}: {geometric_mean(speedups):.2f}"


def _reports(results: Sequence[Result]) -> list[Report]:
    return [each.outcome for each in results if isinstance(each.outcome, Report)]
