"""Fits the cost model's constants to timings on an H100."""

import argparse
import sys
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import cast

from bench.fit import constants, timings
from bench.fit.measuring import measure
from bench.fit.report import report
from bench.fit.samples import samples_of
from bench.fit.timings import Case
from bench.precompile import process_pool
from convkern.layers import DIRECTIONS
from convkern.runtime import driver
from convkern.runtime.libraries import DeviceLibrary, library_of
from convkern.tuning import gpu


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    modes, directions = arguments.modes, arguments.directions
    cases = [
        each for each in timings.cases() if each.mode in modes and each.direction in directions
    ]
    try:
        arguments.stage(cases, arguments)
    except (ValueError, OSError, ImportError) as error:
        print(f"bench.fit: error: {error}", file=sys.stderr)
        return 2
    return 0


def _measure(cases: Sequence[Case], arguments: argparse.Namespace) -> None:
    if not driver.gpu_count():
        raise OSError("no GPU was found: one needs its driver, and convkern[cuda12] or [cuda13]")
    arguments.file.touch()
    with process_pool() as pool:
        device = gpu.Gpu(0, _library())
        done = [*measure(cases, arguments.more, arguments.seconds, arguments.file, device, pool)]
    print(f"{len(done)} of {len(cases)} cases are done, in {arguments.file}")


def _library() -> DeviceLibrary:
    import torch

    return cast(DeviceLibrary, library_of(type(torch.empty(1, device="cuda"))))


def _fit(cases: Sequence[Case], arguments: argparse.Namespace) -> None:
    from bench.fit.solver import fit  # It imports SciPy, which `measure` should not need.

    known = timings.load(arguments.file)
    wanted = {case: known[case] for case in cases if case in known}
    if not (samples := [*samples_of(wanted)]):
        raise ValueError(f"{arguments.file} has no timings to fit: run `measure` first")
    print(
        f"{len(samples)} of {sum(map(len, wanted.values()))} timings are of candidates\n",
        flush=True,
    )
    old = constants.current()
    print(*report(samples, old, fit(samples, old, arguments.rounds)), sep="\n")


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    default = Path(__file__).parents[1] / "results" / "timings.jsonl"
    common.add_argument(
        "--file", type=Path, default=default, help=f"bench/results/{default.name} by default"
    )
    for flag, known in (("--modes", [*timings.MODES]), ("--directions", DIRECTIONS)):
        common.add_argument(flag, nargs="+", choices=known, default=known, help="all by default")
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    stages = parser.add_subparsers(required=True)

    stage = stages.add_parser("measure", parents=[common], help="time what the file lacks")
    stage.add_argument(
        "--more",
        type=int,
        default=2,
        metavar="N",
        help="algorithms beyond each family's best; 2 by default",
    )
    stage.add_argument("--seconds", type=float, default=inf, help="start no case after this")
    stage.set_defaults(stage=_measure)

    stage = stages.add_parser("fit", parents=[common], help="print new constants; needs no GPU")
    stage.add_argument("--rounds", type=int, default=6, metavar="N", help="6 at most by default")
    stage.set_defaults(stage=_fit)
    return parser


if __name__ == "__main__":
    sys.exit(main())
