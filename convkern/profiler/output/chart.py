"""A roofline, and bars beside the peer's, as SVG."""

import io
from collections.abc import Sequence
from itertools import count

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from convkern.profiler.output.records import Result
from convkern.profiler.report import Report

MOST_BARS = 100
LONGEST_LABEL = 40
OURS, THEIRS, THEIRS_IN_TF32 = "#1f6fb2", "#b0b0b0", "#e3b778"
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
        row = 0.42 if any(report.tf32_speedup for _, report in titled) else 0.3
        height = max(row * min(len(titled), MOST_BARS) + 0.8, 4)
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
    for axis in (axes.xaxis, axes.yaxis):
        _plain_ticks(axis)


def _plain_ticks(axis: Axis) -> None:
    """Labels a logarithmic axis with numbers such as 0.5, 200 and 1,000."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 1e3 * low else (1, 2, 5) if high > 10 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.10f}".rstrip("0").rstrip(".")))
    axis.set_minor_formatter(NullFormatter())


def _bars(axes: Axes, titled: Sequence[tuple[str, Report]]) -> None:
    titles, reports = zip(*titled[:MOST_BARS], strict=True)
    places, peer = np.arange(len(reports)), reports[0].peer
    ours = [report.flops_per_second / 1e12 for report in reports]
    rivals = [
        (peer.math, THEIRS, [report.speedup for report in reports]),
        (peer.tf32_math, THEIRS_IN_TF32, [report.tf32_speedup for report in reports]),
    ]
    rivals = [rival for rival in rivals if any(rival[-1])]
    width = 0.84 / (len(rivals) + 1)
    top = places - width * len(rivals) / 2
    axes.barh(top, ours, width, color=OURS, label="convkern")
    for turn, (math, color, speedups) in enumerate(rivals, 1):
        rates = [rate / each if each else 0 for rate, each in zip(ours, speedups, strict=True)]
        bars = axes.barh(
            top + turn * width, rates, width, color=color, label=f"{peer.name}, {math}"
        )
        labels = [f"{each:.2f}x" if each else "" for each in speedups]
        axes.bar_label(bars, labels, padding=3, fontsize=7)
    axes.set_yticks(places, [*map(_label, count(1), titles)], parse_math=False)
    shown = f"The first {MOST_BARS} layers" if len(titled) > MOST_BARS else ""
    unit = "TFLOP/s" + ", and convkern's speed-up over each peer" * bool(rivals)
    axes.set(xlabel=unit, ylabel=shown, ylim=(len(reports) - 0.4, -0.6), xmargin=0.1)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def _label(number: int, title: str) -> str:
    """A bar's label, with the number of its point on the roofline."""
    if len(title) > LONGEST_LABEL:
        title = f"{title[: LONGEST_LABEL // 4]}…{title[-3 * LONGEST_LABEL // 4 + 1 :]}"
    return f"{title} ({number})"
