"""The emulator itself: small kernels that are right, and kernels with one mistake each."""

from dataclasses import replace

import numpy as np
import pytest

from convkern.ir.dtype import DType
from convkern.ir.plan import LaunchPlan
from convkern.ir.program import Launch
from convkern.jit.render import render
from tests.emulated import emulator
from tests.guarded import garbage

THREADS = 64
KERNELS = {
    "reverse": """
        store_shared(mine, load_global<float>(x + t));
        __syncthreads();
        result = load_shared<float>(opposite);""",
    "reverse without a barrier": """
        store_shared(mine, load_global<float>(x + t));
        result = load_shared<float>(opposite);""",
    "copy": """
        cp_async<4>(mine, x + t, t % 2, true), cp_async_commit(), cp_async_commit();
        cp_async_wait<1>();
        result = load_shared<float>(mine);""",
    "copy that is still pending": """
        store_shared(mine, 1.f);
        cp_async<4>(mine, x + t, true, true), cp_async_commit();
        cp_async_wait<1>();
        result = load_shared<float>(mine);""",
    "copy that is not committed": """
        cp_async<4>(mine, x + t, true, true);
        cp_async_wait<0>();
        result = load_shared<float>(mine);""",
    "fresh shared memory": "result = load_shared<float>(mine);",
    "fresh workspace": "result = load_global<float>(static_cast<float*>(args.scratch) + t);",
    "warp sum": """
        result = t;
        for (int bit = 1; bit < 32; bit *= 2) result += __shfl_xor_sync(~0u, result, bit);""",
    "warp broadcast": "__syncwarp(); result = __shfl_sync(~0u, t, 3);",
    "warp vote": "result = __any_sync(~0u, t == 40);",
    "to half and back": "result = widen(narrow<Half>(load_global<float>(x + t)));",
    "load past the end": "load_global<float>(x + t + 1);",
    "copy from before the start": "cp_async<4>(mine, x + t - 1, true, true);",
    "misaligned load": "load_global<Pack<float, 2>>(x + 1);",
    "store to an input": "store_global(x, 0.f);",
    "past shared memory": "store_shared(mine + 4, 0.f);",
    "misaligned in shared memory": "load_shared<double>(shared_base() + 4);",
    "lane missing": "if (t != 5) __syncwarp();",
    "barriers crossed": "if (t % 2) __syncwarp(); else __syncthreads();",
    "division by zero": "result = 7 / t;",
    "past a table": "static const float table[] = {1, 2}; result = table[t];",
}
SOURCE = """
KERNEL(64, 1) trial(const Arguments args) {
  const int t = threadIdx.x;
  const u32 mine = shared_base() + 4 * t, opposite = shared_base() + 4 * (63 - t);
  float *x = static_cast<float*>(args.x), result = 0;
  switch (int(args.which)) { CASES }
  store_global(static_cast<float*>(args.out) + t, result);
}
""".replace("CASES", "".join(f"case {i}: {{{k} break;}}" for i, k in enumerate(KERNELS.values())))
RAMP = np.arange(THREADS, dtype=np.float32)


@pytest.fixture
def run():
    """Runs one of the kernels. They follow the delay kernel's source, for its prelude."""
    arrays = {name: name for name in ("x", "out", "scratch")}
    scalars = dict.fromkeys(("which", "seconds"), DType.FLOAT32)
    launch = Launch("trial.cu", {}, arrays, 1, THREADS, 4 * THREADS, scalars)
    delay = render(replace(launch, template="common/delay.cu"))
    kernel = replace(delay, name="trial", source=delay.source + SOURCE)

    def run(name, values=RAMP):
        x, out = (garbage(4 * THREADS).view(np.float32) for _ in range(2))
        x[:] = values
        plan = LaunchPlan((kernel,), {"scratch": range(4 * THREADS)})
        scalars = {"which": list(KERNELS).index(name), "seconds": 0}
        emulator.run_plan(plan, {"x": x, "out": out}, scalars)
        return out

    return run


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reverse", RAMP[::-1]),
        ("copy", RAMP * (RAMP % 2)),
        ("warp sum", np.repeat([RAMP[:32].sum(), RAMP[32:].sum()], 32)),
        ("warp broadcast", np.repeat([3, 35], 32)),
        ("warp vote", np.repeat([0, 1], 32)),
    ],
)
def test_a_sound_kernel_runs(run, name, expected):
    np.testing.assert_array_equal(run(name), expected)


def test_halves_round_as_in_numpy(run):
    edges = [
        0,
        2**-25,
        3 * 2**-25,
        2**-14,
        1 + 2**-11,
        1 + 3 * 2**-11,
        65519,
        65520,
        np.inf,
        np.nan,
    ]
    values = np.float32([*edges, *-np.geomspace(1e-9, 1e6, THREADS - len(edges))])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(run("to half and back", values), values.astype(np.float16))


@pytest.mark.parametrize(
    "name",
    [
        "reverse without a barrier",
        "copy that is still pending",
        "copy that is not committed",
        "fresh shared memory",
        "fresh workspace",
    ],
)
def test_reading_too_early_gives_nan(run, name):
    assert np.isnan(run(name)).any()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("load past the end", "thread 63: load of 4 bytes out of bounds, at byte 256 .* of x"),
        ("copy from before the start", "thread 0: load of 4 bytes out of bounds, at byte -4"),
        ("misaligned load", "misaligned load of 8 bytes at byte 4 of x"),
        ("store to an input", "store to the input x"),
        ("past shared memory", "out of bounds, at byte 256 of the 256 of shared memory"),
        ("misaligned in shared memory", "misaligned access of 8 bytes at byte 4 of shared"),
        ("lane missing", "deadlock: 31 threads wait, this one for the rest of its warp"),
        ("barriers crossed", "deadlock: 64 threads"),
        ("division by zero", "thread 0: a division by zero"),
        ("past a table", "an index past an array's end"),
    ],
)
def test_a_violation_raises_and_the_machine_lives_on(run, name, message):
    with pytest.raises(emulator.KernelError, match=message):
        run(name)
    np.testing.assert_array_equal(run("reverse"), RAMP[::-1])
