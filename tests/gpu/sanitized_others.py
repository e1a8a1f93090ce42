"""What compute-sanitizer runs beside the families: `python -m tests.gpu.sanitized_others TOOL F`.

F names one of the functions here.
"""

import sys
from dataclasses import replace

import numpy as np
import pytest

import convkern as ck
from convkern.runtime import driver
from tests import filter_cases, specialized_cases
from tests.epilogue_cases import assert_close, dyadic
from tests.gpu.algorithms import Candidates, target
from tests.gpu.memory import cupy, download, upload, uploaded
from tests.gpu.running import ANY_WORKSPACE, inputs_of
from tests.gpu.sanitized import set_up
from tests.linalg_cases import check_eigh, check_qr, hard_batch, normal
from tests.softmax_cases import reference


def check_an_epilogue():
    """Its tiles end mid-way, and it has a staged operand and reductions."""
    rng = np.random.default_rng(0)
    arrays = [dyadic(rng, shape, np.float16) for shape in ((150, 64), (64, 72), (150, 72), 72)]

    def epilogue(y, skip, scale):
        return (y * scale + skip).astype(np.float16), (y + skip).var(0)

    a, b, *operands = map(upload, arrays)
    arguments = dict(a=a, b=b, epilogue=epilogue, operands=operands)
    expected = ck.matmul(*arrays[:2], epilogue=epilogue, operands=arrays[2:])
    for algorithm in Candidates(ck.matmul, arguments).one_of_each_family(among=("Simt", "Sm80Mma")):
        for result, right in zip(
            ck.matmul(**arguments, algorithm=algorithm), expected, strict=True
        ):
            assert_close(download(result), right)


def softmax_the_factorisations_and_an_epilogue():
    for n, dtype in (3, np.float32), (9, np.float32), (33, np.float64):
        a = hard_batch(n, n, dtype)
        check_eigh(a, *(each.get() for each in ck.eigh(cupy.asarray(a))))
    for m, n, mode in (5, 64, "reduced"), (63, 33, "complete"), (300, 20, "reduced"):
        a = hard_batch(m, n, np.float32)
        check_qr(a, [each.get() for each in ck.qr(cupy.asarray(a), mode)], mode)
    for shape, axis in ((37, 215), 1), ((3, 20_001), 1), ((5, 21, 33), 1), ((1, 600_001), 1):
        x = normal(shape)
        y = ck.softmax(cupy.asarray(x), axis).get()
        np.testing.assert_allclose(y, reference(ck.softmax, axis, x)[0], rtol=1e-5)
    check_an_epilogue()


def filters():
    """Each boundary mode, rank and kind of load of the stencil family."""
    names = "several tiles", "chunks both ways", "a long signal", "a tall filter", "a volume"
    for name in *names, "a NaN fill", "a camera frame", "four axes", "complex, the larger second":
        filter_cases.CASES[name]().check(upload, cupy.asnumpy)


def specialized_warps():
    """The SIMT mainloop of sm_90, with each tile, whole and split along K."""
    specialized_cases.offer_to_any_problem(pytest.MonkeyPatch())
    driver.device(0).target = replace(target(), multiprocessors=specialized_cases.MULTIPROCESSORS)
    for name in "stride 2", "non-finite":
        case = specialized_cases.SPECIALIZED[name]()
        arguments = uploaded(inputs_of(case))
        simt = Candidates(case.function, arguments).families["Simt"]
        algorithms = specialized_cases.specialized(simt)
        assert algorithms
        for algorithm in algorithms:
            with ck.options(workspace_limit=ANY_WORKSPACE):
                result = case.function(**arguments, algorithm=algorithm)
            case.check_result(download(result), algorithm)


if __name__ == "__main__":
    tool, function = sys.argv[1:]
    set_up(tool)
    globals()[function]()
    print("all are right")
