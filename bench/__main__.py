"""Times layers beside cuDNN and cuBLAS, and merges the results into results.json.

Kernels and tuning go to an empty cache, as stored winners would pass for untuned choices.
Set CONVKERN_CACHE_DIR to use one that lasts.
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import results
from bench.experiments import EXPERIMENTS, Experiment, Selection, cases
from bench.rows import HEADING
from bench.standalone import Standalone
from convkern.runtime import driver


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 1 if a row failed, and 2 if nothing could be run."""
    arguments = _parser().parse_args(argv)
    path = arguments.out / "results.json"
    try:
        selection = select(arguments.experiments, arguments.layers, arguments.tune)
        results.load(path)
        _check_machine()
        arguments.out.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, ImportError) as error:
        print(f"bench: error: {error}", file=sys.stderr)
        return 2
    with TemporaryDirectory() as cache:
        os.environ.setdefault("CONVKERN_CACHE_DIR", cache)
        _compile(selection)
        passed = [_run(experiment, layers, selection, path) for experiment, layers in selection]
    print(f"Results are in {path}")
    return 0 if all(passed) else 1


def select(experiments: Sequence[str], layers: Sequence[str], tune: bool = False) -> Selection:
    """The named experiments, each with those of its layers that are named. No names means all."""
    if unknown := [name for name in experiments if name not in EXPERIMENTS]:
        raise ValueError(f"no experiment {', '.join(unknown)}; there are {', '.join(EXPERIMENTS)}")
    chosen = [EXPERIMENTS[name] for name in dict.fromkeys(experiments or EXPERIMENTS)]
    if tune:
        tunable = [each for each in chosen if isinstance(each, Experiment) and each.tunable]
        if experiments and (others := [each.name for each in chosen if each not in tunable]):
            raise ValueError(f"--tune does not apply to {', '.join(others)}")
        chosen = [each.tuned() for each in tunable]
    known = dict.fromkeys(name for experiment in chosen for name in cases(experiment))
    if unknown := [name for name in layers if name not in known]:
        raise ValueError(f"no layer {', '.join(unknown)}; there are {', '.join(known)}")
    return [
        (experiment, kept)
        for experiment in chosen
        if (kept := [name for name in cases(experiment) if name in (layers or known)])
    ]


def _check_machine() -> None:
    if not driver.gpu_count():
        raise OSError("no GPU was found: one needs its driver, and convkern[cuda12] or [cuda13]")
    try:
        import torch
    except ImportError as error:
        raise ImportError("the peers run through PyTorch: install convkern[peers]") from error
    if not torch.cuda.is_available():
        raise OSError(f"PyTorch {torch.__version__} cannot use the GPU: install a build that can")


def _compile(selection: Selection) -> None:
    from bench import runner  # It imports PyTorch, which `--help` should not need.

    began = time.perf_counter()
    kernels = runner.compile_ahead(selection)
    print(f"{kernels} kernels ready in {time.perf_counter() - began:.0f} s\n", flush=True)


def _run(
    experiment: Experiment | Standalone, layers: Sequence[str], selection: Selection, path: Path
) -> bool:
    from bench import runner

    environment = runner.environment()
    print(f"{experiment.name} on {environment['device']}\n{HEADING}", flush=True)
    rows = []
    for row in runner.run(experiment, layers, selection):
        print(row, flush=True)
        rows.append(row)
    print(*(f"  {figure.read(rows)}" for figure in experiment.figures), "", sep="\n", flush=True)
    results.merge(path, experiment.name, results.record(experiment, rows, environment))
    return not any(row.failure for row in rows)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "experiments",
        nargs="*",
        metavar="EXPERIMENT",
        help=f"any of {', '.join(EXPERIMENTS)}; all by default",
    )
    parser.add_argument(
        "--layers", type=lambda text: text.split(","), default=[], metavar="A,B", help="only these"
    )
    parser.add_argument(
        "--tune", action="store_true", help="tune each layer, and record as EXPERIMENT-tuned"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(__file__).parent / "results",
        metavar="DIR",
        help="the folder of results.json; bench/results by default",
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
