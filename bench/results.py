"""`results.json`: each experiment's latest run, under its name."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.experiments import Experiment
from bench.rows import Row
from bench.standalone import Standalone


def record(
    experiment: Experiment | Standalone, rows: Sequence[Row], environment: Mapping[str, object]
) -> dict[str, Any]:
    settings = (
        {"settings": asdict(experiment.settings)} if isinstance(experiment, Experiment) else {}
    )
    return {
        "environment": dict(environment),
        **settings,
        "figures": [asdict(figure.read(rows)) for figure in experiment.figures],
        "rows": [_measured(asdict(row) | {"ratio": row.ratio}) for row in rows],
    }


def load(path: Path) -> dict[str, Any]:
    try:
        results = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        results = None
    if not isinstance(results, dict):
        raise ValueError(f"{path} does not hold results: move it, or choose another --out")
    return results


def merge(path: Path, name: str, entry: Mapping[str, Any]) -> None:
    """Replaces one experiment whole, so that its rows all come from one run, and keeps the rest."""
    text = json.dumps(load(path) | {name: entry}, indent=1, allow_nan=False)
    draft = path.with_suffix(".draft")
    draft.write_text(text + "\n")
    draft.replace(path)


def _measured(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}
