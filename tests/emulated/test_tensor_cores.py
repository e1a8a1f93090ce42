"""The emulator's tensor cores, copy engine and clusters: sound kernels, and faulty ones."""

from dataclasses import replace

import numpy as np
import pytest

from convkern.ir.dtype import DType
from convkern.ir.plan import Im2col, LaunchPlan, TensorMap
from convkern.ir.program import Launch
from convkern.jit.render import render
from tests.emulated import emulator, tensor_maps
from tests.guarded import garbage

HALF, BFLOAT, FLOAT = DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32
HEAD = """
extern "C" __device__ u64 counter;
KERNEL(128, 1) trial(const Arguments args) {
  const u32 t = threadIdx.x, lane = t % 32, rank = blockIdx.x % 2;
  const u32 full = shared_base(), empty = full + 8, tile = full + 1024;
  const int which = args.which;
  u32* out = static_cast<u32*>(args.out);
  const auto dump = [&](u32 words) {
    for (u32 i = t; i < words; i += blockDim.x)
      store_global(out + blockIdx.x * words + i, load_shared<u32>(tile + 4 * i));
  };
  if (t == 0) mbarrier_init(full, 1), mbarrier_init(empty, 1), fence_mbarrier_init();
  __syncthreads();
"""
MMA = """
  for (u32 i = t; i < 256; i += 32)
    store_shared(tile + 4 * i, load_global<u32>(static_cast<u32*>(args.x) + i));
  const auto a = ldmatrix<false>(tile + lane % 16 * 32 + lane / 16 * 16);
  const auto b = ldmatrix<false>(tile + 512 + lane % 8 * 32 + lane / 8 * 16);
  float sums[4] = {1, 1, 1, 1};
  if (which == 0) mma(Half{}, sums, a, b[0], b[1]);
  if (which == 1) mma(BFloat{}, sums, a, b[0], b[1]);
  if (which == 2) mma(float{}, sums, a, b[0], b[1]);
  for (int i = 0; i < 4; ++i)
    store_global(out + (lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2, sums[i]);
"""
WGMMA = """
  const auto load = [&](int row) {
    arrive_expect_tx(full, BYTES);
    tma_load<false>(tile, args.a, full, {0, row});
    for (int i = 0; i < (ACROSS ? 2 : 1); ++i)
      tma_load<false>(tile + 16384 + 8192 * i, args.b, full, {64 * i, 0});
  };
  if (t == 128) {
    load(0), mbarrier_wait(empty, 0);
    load(1), mbarrier_wait(full, 1);
  }
  if (t >= 128) return;
  const auto operand = [](u32 at) {
    const u64 mode = WIDTH == 128 ? 1 : WIDTH == 64 ? 2 : 3;
    return (at & 0x3ffff) >> 4 | 512 << 16 | u64(WIDTH / 2) << 32 | mode << 62;
  };
  float sums[36] = {};
  if (which != 1) mbarrier_wait(full, 0);
  wgmma_fence();
  for (u32 k = 0; k < (ACROSS ? 4 : WIDTH / 32); ++k) {
    const u32 at = tile + k * (ACROSS ? 2048 : 32);
    wgmma<ACROSS, ACROSS>(ELEMENT{}, sums, operand(at + SKIP * WIDTH), operand(at + 16384), k > 0);
  }
  wgmma_commit();
  if (which == 1) mbarrier_wait(full, 0);
  if (which == 2 && t == 0) arrive(empty);
  if (which == 3) wgmma_wait<1>(); else wgmma_wait<0>();
  for (int i = 0; i < 36; ++i) {
    const u32 row = t / 32 * 16 + lane / 4 + i / 2 % 2 * 8;
    fence_operand(sums[i]),
    store_global(out + row * 72 + i / 4 * 8 + lane % 4 * 2 + i % 2, sums[i]);
  }
  wgmma_wait<0>();
  if (which != 2 && t == 0) arrive(empty);
"""
ALONE = "cluster_sync(); if (t == 0) "
CLUSTER = {
    "multicast": """
        cluster_sync();
        if (t == 0) tma_load<true>(tile + 1024 * rank, args.a, full, {0, 8 * int(rank)});
        if (t == 0) arrive_expect_tx(full, 2048);
        mbarrier_wait(full, 0), dump(512);
        if (t == 0) arrive_cluster(empty, 1 - rank);
        mbarrier_wait(empty, 0);""",
    "counting": """
        if (t >= 32) return;
        atomicAdd(&counter, __all_sync(~0u, isfinite(1.f / lane)) + __all_sync(~0u, t < 32));
        if (t == 0) atomicMax(&counter, 1);""",
    "not initialised": """
        if (t == 0) mbarrier_init(full + 16, 1), arrive_cluster(full + 16, 1 - rank);
        cluster_sync();""",
    "has exited": ALONE + "arrive_cluster(empty, 1 - rank);",
    "off a multiple of 128": ALONE + "tma_load<false>(tile + 64, args.a, full, {0, 0});",
    "off a multiple of 16 bytes": ALONE + "tma_load<false>(tile, args.a, full, {4, 0});",
    "out of bounds, at byte 2048 .* of x": ALONE + "tma_load<false>(tile, args.a, full, {0, 9});",
    "box in flight": ALONE + "tma_load<false>(tile, args.a, full, {0, 0});",
    "more than its 1 arrivals": ALONE + "arrive_expect_tx(full, 16), arrive(full);",
    "deadlock.* phase": ALONE + "arrive_expect_tx(full, 16), mbarrier_wait(full, 0);",
    "store to the input": ALONE + "atomicAdd(static_cast<u32*>(args.x), 1);",
}
MATRIX = TensorMap("x", HALF, 0, (64, 17), (128,), (64, 8))
IMAGES = TensorMap(
    "x", HALF, 0, (24, 7, 5, 2), (48, 336, 1680), (32, 32), Im2col((-1, -2), (-1, 0), (2, 3))
)


@pytest.fixture
def run():
    """Runs a kernel's body. It follows the delay kernel's source, for its prelude."""

    def run(body, x, words, which=0, maps=None, threads=32, blocks=1):
        arrays, scalars = {"x": "x", "out": "out"}, {"which": which, "seconds": 0}
        types = dict.fromkeys(scalars, DType.FLOAT32)
        launch = Launch("trial.cu", {}, arrays, blocks, threads, 40 << 10, types)
        launch = replace(launch, maps=maps or {}, cluster=blocks)
        delay = render(replace(launch, template="common/delay.cu"))
        run.kernel = kernel = replace(delay, name="trial", source=delay.source + HEAD + body + "}")
        given, out = garbage(x.nbytes), garbage(4 * words)
        given[:] = x.ravel().view(np.uint8)
        emulator.run_plan(LaunchPlan((kernel,)), {"x": given, "out": out}, scalars)
        return out

    return run


def operands(dtype, *shape):
    """Random elements, and the values that a tensor core takes them for."""
    values = np.random.default_rng(0).uniform(0.5, 2, shape).astype(np.float32)
    values[..., ::3] *= -1
    bits = values.view(np.uint32)
    if dtype is HALF:
        return values.astype(np.float16), values.astype(np.float16).astype(np.float64)
    if dtype is BFLOAT:
        return (bits >> 16).astype(np.uint16), np.float64((bits >> 16 << 16).view(np.float32))
    return values, np.float64((bits >> 13 << 13).view(np.float32))


def toward_zero(exact):
    nearest = exact.astype(np.float32)
    return np.where(abs(nearest) > abs(exact), np.nextafter(nearest, np.float32(0)), nearest)


def unswizzled(memory, width):
    at = np.arange(memory.size)
    return memory[at ^ (at // 128 % (width // 16) * 16)]


@pytest.mark.parametrize(("which", "dtype"), list(enumerate([HALF, BFLOAT, FLOAT])))
def test_mma_rounds_its_sum_toward_zero(run, which, dtype):
    x, values = operands(dtype, 32, 32 // dtype.itemsize)
    if dtype is not BFLOAT:
        x[0, 0] = values[0, 0] = np.inf
        x[1, 1] = values[1, 1] = np.nan
    expected = toward_zero(1 + (values[:16, None] * values[16:24]).sum(-1))
    np.testing.assert_array_equal(run(MMA, x, 128, which).view(np.float32), expected.ravel())


@pytest.mark.parametrize("transposed", [0, 1])
def test_matrices_are_stored(run, transposed):
    body = """
      Pack<u32, 4> v;
      for (int m = 0; m < 4; ++m) v[m] = narrow_pair(Half{}, 64 * m + 2 * t, 64 * m + 2 * t + 1);
      which ? stmatrix<true>(tile + 16 * t, v) : stmatrix<false>(tile + 16 * t, v);
      dump(128);"""
    ramp = np.arange(256).reshape(4, 8, 8)
    out = run(body, ramp, 128, transposed).view(np.float16).reshape(ramp.shape)
    np.testing.assert_array_equal(out, ramp.swapaxes(1, 2) if transposed else ramp)


def test_tf32_ties_go_away_from_zero_in_registers_and_to_even_in_a_copy(run):
    body = """
      if (t == 0) arrive_expect_tx(full, 32), tma_load<false>(tile, args.a, full, {0, 0});
      mbarrier_wait(full, 0), dump(8);
      if (t < 8) out[8 + t] = round_to_tf32(static_cast<u32*>(args.x)[t]);"""
    x = np.float32([1024.5, 1025.5, -1024.5, 1024.4, 1024.6, 0, np.inf, np.nan])
    out = run(body, x, 16, maps={"a": TensorMap("x", FLOAT, 0, (8, 1), (32,), (8, 1))})
    expected = [*np.rint(x), *np.trunc(x + np.sign(x) / 2)]
    np.testing.assert_array_equal(out.view(np.float32), expected)


def copied(run, tensor_map, copy, x):
    size = 2 * int(np.prod(tensor_map.box))
    body = f"""
      if (t == 0) arrive_expect_tx(full, {size}), {copy};
      mbarrier_wait(full, 0), dump({size // 4});"""
    out = run(body, x, size // 4, maps={"a": tensor_map})
    return unswizzled(out, 2 * tensor_map.box[0]).view(np.uint16)


def test_a_box_has_zeros_outside_its_array(run):
    x = np.arange(1, 1 + 3 * 2 * 4 * 3 * 16, dtype=np.uint16).reshape(3, 2, 4, 3, 16)
    view = x.transpose(2, 0, 3, 1, 4)[..., :13]
    tensor_map = TensorMap("x", HALF, 0, view.shape[::-1], view.strides[-2::-1], (16, 2, 2, 4, 2))
    out = copied(run, tensor_map, "tma_load<false>(tile, args.a, full, {-8, 0, 2, -1, 1})", x)
    expected = np.pad(view, 8)[9:11, 7:11, 10:12, 8:10, :16]
    np.testing.assert_array_equal(out, expected.ravel())


def test_pixels_run_on_across_rows_and_images(run):
    x = np.arange(1, 1 + 2 * 5 * 7 * 24, dtype=np.uint16).reshape(2, 5, 7, 24)
    out = copied(run, IMAGES, "tma_load_im2col<false>(tile, args.a, full, {0, 3, 1, 0, 2, 1})", x)
    under_tap = np.pad(x, ((0, 2), (2, 2), (1, 1), (0, 8)))[:, 1:8:3, 2:9:2]
    np.testing.assert_array_equal(out, under_tap.reshape(-1, 32)[6:38].ravel())


def product(run, dtype, width, mn_major, which=0):
    """64 rows by 72 columns, as the kernel has them and as they should be."""
    line, skip = width // dtype.itemsize, 0 if mn_major else 3
    x, values = operands(dtype, 144, 144)
    x = np.float32(values) if dtype is FLOAT else x
    whole = TensorMap("x", dtype, 0, x.shape, x.strides[:1], (line, 64 if mn_major else 72))
    maps = {"a": whole, "b": replace(whole, start=72 * x.strides[0], shape=(144, 72))}
    size = width * (192 if mn_major else 144)
    constants = dict(ELEMENT=dtype.cuda, WIDTH=width, ACROSS=int(mn_major), SKIP=skip, BYTES=size)
    body = "".join(f"#define {name} {value}\n" for name, value in constants.items()) + WGMMA
    out = run(body, x, 64 * 72, which, maps, threads=160).view(np.float32).reshape(64, 72)

    a, b = values[skip:][:64, :line], values[72:, :line]
    if mn_major:
        a, b = values[:64, :64].T, values[72:136, :72].T
    sums, depth = np.zeros((64, 72)), 32 // dtype.itemsize
    for k in range(0, line, depth):
        sums = toward_zero(sums + a[:, k : k + depth] @ b[:, k : k + depth].T)
    return out, sums


@pytest.mark.parametrize(
    ("dtype", "width", "mn_major"),
    [(HALF, 128, False), (FLOAT, 64, False), (BFLOAT, 32, False), (BFLOAT, 128, True)],
)
def test_wgmma_multiplies_what_the_tma_brings(run, dtype, width, mn_major):
    np.testing.assert_array_equal(*product(run, dtype, width, mn_major))


@pytest.mark.parametrize("which", [1, 2, 3], ids=["started", "released", "read"])
def test_a_product_is_wrong_if_too_soon(run, which):
    out, expected = product(run, HALF, 128, False, which)
    assert (out != expected).all()


def in_cluster(run, name):
    cases = "".join(f"case {i}: {{{k} break;}}" for i, k in enumerate(CLUSTER.values()))
    x, which = np.arange(1024, dtype=np.uint16), list(CLUSTER).index(name)
    return run(f"switch (which) {{{cases}}}", x, 1024, which, {"a": MATRIX}, threads=64, blocks=2)


def test_a_box_goes_to_both_blocks(run):
    out = unswizzled(in_cluster(run, "multicast"), 128).view(np.uint16)
    np.testing.assert_array_equal(out, np.tile(np.arange(1024), 2))


def test_a_kernel_counts_in_a_variable(run):
    in_cluster(run, "counting")
    assert emulator.variable(run.kernel, "counter").value == 64


@pytest.mark.parametrize("message", list(CLUSTER)[2:])
def test_a_violation_raises_and_the_machine_lives_on(run, message):
    with pytest.raises(emulator.KernelError, match=message):
        in_cluster(run, message)
    test_a_box_goes_to_both_blocks(run)


@pytest.mark.parametrize(
    ("tensor_map", "message"),
    [
        (replace(MATRIX, start=8), "address"),
        (replace(MATRIX, strides=(136,)), "multiples of 16"),
        (replace(MATRIX, strides=(2**40,)), "under 2"),
        (replace(MATRIX, strides=(-128,)), "0 or more"),
        (replace(MATRIX, shape=(64, 0)), "sizes"),
        (replace(MATRIX, box=(64, 257)), "extents"),
        (replace(MATRIX, box=(128, 8)), "lines"),
        (replace(IMAGES, box=(32, 1025)), "pixels"),
        (replace(IMAGES, im2col=Im2col((-129, 0), (0, 0), (1, 1))), "corners"),
        (replace(IMAGES, im2col=Im2col((0, 0), (0, 0), (1, 9))), "1 to 8"),
        (replace(IMAGES, im2col=Im2col((0, 0), (-7, 0), (1, 1))), "empty"),
    ],
)
def test_the_encoder_refuses_what_the_driver_does(tensor_map, message):
    with pytest.raises(tensor_maps.MapError, match=message):
        tensor_maps.encoder(tensor_map)(256)
