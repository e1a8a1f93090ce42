"""Results as one HTML page that needs no other file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from convkern.profiler.output import columns
from convkern.profiler.output.records import Result

try:
    from convkern.profiler.output.chart import chart
except ImportError as error:
    raise ImportError("a page's chart needs matplotlib: install convkern[html]") from error


def as_html(settings: Mapping[str, object], results: Sequence[Result]) -> str:
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(text)
    return page.render(settings=settings, results=results, columns=columns, chart=chart(results))
