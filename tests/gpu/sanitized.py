"""What compute-sanitizer runs: `python -m tests.gpu.sanitized FAMILY,FAMILY CASE CASE`."""

import sys

from tests.banded_cases import BANDED
from tests.candidates import family_of
from tests.gather_cases import GATHERED
from tests.gpu.algorithms import Candidates
from tests.gpu.memory import cupy, download, uploaded
from tests.gpu.running import inputs_of
from tests.hard_cases import GEOMETRIES, MID_TILE
from tests.wide_cases import WIDE_MID_TILE, WIDE_NON_FINITE
from tests.winograd_cases import WINOGRAD

CASES = GEOMETRIES | MID_TILE | WIDE_MID_TILE | WIDE_NON_FINITE | BANDED | GATHERED | WINOGRAD


def main(families, *names):
    # With no pool and no guard bands, each array ends where the tool knows that it does.
    cupy.cuda.set_allocator(None)
    for name in names:
        case = CASES[name]()
        arguments = uploaded(inputs_of(case))
        candidates = Candidates(case.function, arguments)
        for algorithm in candidates.one_of_each_family(among=families.split(",")):
            print(f"running {family_of(algorithm)} on {name}: {algorithm}", flush=True)
            result = case.function(**arguments, algorithm=algorithm)
            case.check_result(download(result), algorithm)


if __name__ == "__main__":
    main(*sys.argv[1:])
