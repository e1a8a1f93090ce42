"""A roofline, and bars beside the peer's, as SVG."""

import io
from collections.abc import Sequence
from itertools import count

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from convkern.profiler.output.records import Result
from convkern.profiler.report import Report

MOST_BARS = 100
LONGEST_LABEL = 40
OURS, THEIRS = "#1f6fb2", "#b0b0b0"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "convkern",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


def chart(results: Sequence[Result]) -> str:
    """An `<svg>` element, or nothing if every layer has failed."""
    titled = [(each.title, each.outcome) for each in results if isinstance(each.outcome, Report)]
    if not titled:
        return ""
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        height = max(0.3 * min(len(titled), MOST_BARS) + 0.8, 4)
        figure = Figure((11, height), layout="constrained")
        left, right = figure.subplots(1, 2)
        left.set(box_aspect=min(height / 5.5, 1), anchor="N")
        _roofline(left, [report for _, report in titled])
        _bars(right, titled)
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return "<svg" + text.getvalue().partition("<svg")[2]


def _roofline(axes: Axes, reports: Sequence[Report]) -> None:
    bandwidth = reports[0].bandwidth.per_second
    marks = [x for r in reports for x in (r.intensity, r.compute_roof / bandwidth)]
    low, high = min(marks) / 3, max(marks) * 3
    for label, roof in {r.pipe_label: r.compute_roof for r in reports}.items():
        corners = np.array([low, roof / bandwidth, high])
        (line,) = axes.loglog(corners, np.minimum(corners * bandwidth, roof) / 1e12, label=label)
        points = [
            (r.intensity, r.flops_per_second / 1e12) for r in reports if r.pipe_label == label
        ]
        axes.plot(*zip(*points, strict=True), "o", color=line.get_color(), alpha=0.7)
    for number, report in enumerate(reports[:MOST_BARS], 1):
        point = report.intensity, report.flops_per_second / 1e12
        axes.annotate(str(number), point, (4, -8), textcoords="offset points", fontsize=7)
    axes.set(title="Roofline", xlabel="FLOP a byte", ylabel="TFLOP/s")
    axes.legend(loc="lower right", frameon=False)


def _bars(axes: Axes, titled: Sequence[tuple[str, Report]]) -> None:
    titles, reports = zip(*titled[:MOST_BARS], strict=True)
    places, peer = np.arange(len(reports)), reports[0].peer
    ours = [report.flops_per_second / 1e12 for report in reports]
    bars = axes.barh(places - 0.2, ours, 0.4, color=OURS, label="convkern")
    if any(report.speedup for report in reports):
        theirs = [r.flops / r.peer_seconds / 1e12 if r.speedup else 0 for r in reports]
        axes.barh(places + 0.2, theirs, 0.4, color=THEIRS, label=f"{peer.name}, {peer.math}")
        axes.bar_label(bars, [f"{r.speedup:.2f}x" if r.speedup else "" for r in reports], padding=3)
    axes.set_yticks(places, [*map(_label, count(1), titles)], parse_math=False)
    shown = f"The first {MOST_BARS} layers" if len(titled) > MOST_BARS else ""
    axes.set(xlabel="TFLOP/s", ylabel=shown, ylim=(len(reports) - 0.4, -0.6), xmargin=0.1)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def _label(number: int, title: str) -> str:
    """A bar's label, with the number of its point on the roofline."""
    if len(title) > LONGEST_LABEL:
        title = f"{title[: LONGEST_LABEL // 4]}…{title[-3 * LONGEST_LABEL // 4 + 1 :]}"
    return f"{title} ({number})"
