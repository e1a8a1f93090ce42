// Fills memory with random values of either sign, whose magnitudes are from 1/8 to 1. None is tiny,
// so each term of a sum matters, and no algorithm leaves the route that ordinary data takes.
// Integers and truth values are 0 or 1.
//% include "check/scramble.cuh"

using Element = ${ dtype.cuda };
constexpr int THREADS = ${ launch.threads };

KERNEL(THREADS, 1) fill(const __grid_constant__ Arguments args) {
  const Index count = ${ count }, all_threads = ${ all_threads };
  const u64 start = scramble(${ seed });
  for (Index i = Index(blockIdx.x) * THREADS + threadIdx.x; i < count; i += all_threads) {
    const u64 bits = scramble(start + i);
    const float magnitude = 0.125f + 0.875f * (float(u32(bits >> 40)) / (1 << 24));
    store_global(static_cast<Element*>(args.out) + i, narrow<Element>(${ "bits & 1 ? -magnitude : magnitude" if dtype.is_float else "bits & 1" }));
  }
}
