"""What compute-sanitizer runs: `python -m tests.gpu.sanitized TOOL FAMILY,FAMILY CASE CASE`."""

import re
import sys

from convkern.jit.cache import cubins
from convkern.runtime import executable
from convkern.runtime.libraries import of_cupy
from tests.banded_cases import BANDED
from tests.candidates import family_of
from tests.gather_cases import GATHERED
from tests.gpu.algorithms import Candidates
from tests.gpu.memory import cupy, download, uploaded
from tests.gpu.running import inputs_of
from tests.hard_cases import GEOMETRIES, MID_TILE
from tests.wide_cases import WIDE_MID_TILE, WIDE_NON_FINITE
from tests.window_cases import WINDOWS
from tests.winograd_cases import WINOGRAD

CASES = GEOMETRIES | MID_TILE | WIDE_MID_TILE | WIDE_NON_FINITE | BANDED | GATHERED | WINOGRAD
CASES |= {name: make for name, (make, _) in WINDOWS.items()}


WHOLE_WARPS = {
    r"elect\.sync _\|one, 0xffffffff; setp\S+ one, %1, 0, one;": "setp.ne.u32 one, %1, 0;",
    r"if \(wanted && lane\(\) == 0\) arrive": "if (wanted) arrive",
    r'"r"\(arrivals\)': '"r"(32 * arrivals)',
    r'asm volatile\("(?=mbarrier\.arrive\.expect_tx)': (
        r"\g<0>mbarrier.arrive.shared::cta.b64 _, [%0], 31; "
    ),
}
"""racecheck does not see that one lane's arrival at an mbarrier, after `__syncwarp`, speaks for
its whole warp. These edits have each lane arrive, which leaves it the pipelines to check."""


def with_whole_warps(source):
    if "gather/warps.cuh" in source or "sm90_simt_gemm(" in source:
        for pattern, replacement in WHOLE_WARPS.items():
            source = re.sub(pattern, replacement, source)
    return source


def set_up(tool):
    if tool == "racecheck":
        executable.cubins = lambda sources, gpu: cubins([*map(with_whole_warps, sources)], gpu)
    # With no pool and no guard bands, each array ends where the tool knows that it does.
    cupy.cuda.set_allocator(None)
    of_cupy.SMALL_BYTES = 0


def main(tool, families, *names):
    set_up(tool)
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
