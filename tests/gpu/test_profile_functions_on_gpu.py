"""`profile` of a user's own function. A kernel that waits on the GPU's clock has a known time."""

from functools import cache

import numpy as np
import pytest

import convkern as ck
from tests.gpu.memory import cupy

pytestmark = pytest.mark.filterwarnings("error:The function waits:RuntimeWarning")

SECONDS = 2e-4
SPIN = """
__device__ long long now() {
  long long nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}
extern "C" __global__ void spin(long long nanoseconds) {
  const long long end = now() + nanoseconds;
  while (now() < end) {}
}
"""


@cache
def kernel():
    return cupy.RawKernel(SPIN, "spin")


def spin(seconds=SECONDS):
    kernel()((1,), (1,), (np.int64(seconds * 1e9),))


def is_right(report):
    """Other tests share the GPU, and can only make it longer."""
    return 0.95 * SECONDS < report.seconds < 100 * SECONDS


@pytest.mark.parametrize("kind", ["null", "ptds", "non_blocking"])
def test_a_raw_kernel_on_the_current_stream(kind):
    arguments = np.int64(SECONDS * 1e9), cupy.empty(1, "float64")  # The kernel ignores the second.
    with cupy.cuda.Stream(**{kind: True}):
        report = ck.profile(kernel(), (1,), (1,), arguments, flops=1e6, bytes=1e6)
    print(report)
    assert is_right(report)
    assert report.flops_per_second == pytest.approx(1e6 / report.seconds)
    assert "(float64 FMA)" in str(report)


def test_the_shortest_kernel_is_told_from_none():
    print(report := ck.profile(spin, 0))
    assert 3e-7 < report.seconds < 10 * SECONDS
    with pytest.raises(ValueError, match="launches no work"):
        ck.profile(lambda: None)


def test_a_function_that_waits_says_so():
    with pytest.warns(RuntimeWarning, match="upper bound"):
        report = ck.profile(lambda: (spin(), cupy.cuda.Device().synchronize()))
    assert report.seconds > 0.95 * SECONDS


def test_another_stream_counts_if_it_is_joined_and_is_refused_if_not():
    side = cupy.cuda.Stream(non_blocking=True)

    def forked(join):
        current = cupy.cuda.get_current_stream()
        side.wait_event(current.record())
        with side:
            spin()
        if join:
            current.wait_event(side.record())

    assert is_right(ck.profile(forked, join=True))
    with pytest.raises(ValueError, match="not CuPy's or PyTorch's current"):
        ck.profile(forked, join=False)
    with pytest.raises(ValueError, match="not CuPy's or PyTorch's current"):
        ck.profile(lambda: (spin(0), side.use(), spin(), cupy.cuda.Stream.null.use()))


def test_pytorch_and_cupy_each_on_a_stream_of_their_own(torch):
    a = torch.ones(4096, 4096, dtype=torch.bfloat16, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        report = ck.profile(torch.mm, a, a, flops=2 * 4096**3, bytes=3 * a.nbytes)
        assert is_right(ck.profile(spin))
    print(report)
    assert 0.002 < report.efficiency < 1
    assert "(16-bit tensor)" in str(report)


def test_float32_has_a_peer_with_tf32_on_too(torch):
    x, w = (torch.randn(s, device="cuda") for s in ((32, 128, 28, 28), (128, 128, 3, 3)))
    print(report := ck.profile(ck.conv2d, x, w, padding=1, precision="ieee"))
    assert report.peer.tf32_seconds
    assert report.peer.tf32_seconds != report.peer_seconds
