"""What compute-sanitizer runs for softmax, `eigh`, `qr` and an epilogue."""

import numpy as np

import convkern as ck
from convkern.runtime.libraries import of_cupy
from tests.epilogue_cases import assert_close, dyadic
from tests.gpu.algorithms import Candidates
from tests.gpu.memory import cupy, download, upload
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


def main():
    # Each array then ends where the tool knows that it does.
    cupy.cuda.set_allocator(None)
    of_cupy.SMALL_BYTES = 0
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
    print("all are right")


if __name__ == "__main__":
    main()
