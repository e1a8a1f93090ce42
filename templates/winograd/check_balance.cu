// Makes all pairs of rows direct unless the filters are balanced: in each channel and column of taps, every row
// of taps must have a fair share of the energy, summed over the filters. A pixel's stray terms then are not
// much larger than its true ones, whatever the images hold.
//
// Only what varies among the filters counts as a share. If they are all alike, so are a pixel's results, and the
// guard of winograd_gemm.cu would fail wherever those are small by chance.
//% include "common/elements.cuh"
//% include "winograd/slabs.cuh"

constexpr double MOST_IMBALANCE = 32;  // of the three rows' energy over one's. Most trained layers are under 15.

// A block has 32 places along K, and 32 threads share the filters of each.
KERNEL(1024, 1) check_balance(const __grid_constant__ Arguments args) {
  constexpr bool K_FIRST = ${ k_first };
  const u32 place = K_FIRST ? threadIdx.x % 32 : threadIdx.x / 32, share = K_FIRST ? threadIdx.x / 32 : threadIdx.x % 32;
  const Index k = Index(blockIdx.x) * 32 + place, filters = k < ${ k } ? ${ n } : 0;
  auto slot = [&](u32 row, u32 sharer) { return shared_base() + 16 * ((row * 32 + place) * 33 + sharer); };
  Pack<double, 2> moments[3] = {};  // of each row of taps: the sum, and the sum of squares
  pdl_sync();
#pragma unroll 4
  for (Index n = share; n < filters; n += 32)
#pragma unroll
    for (u32 row = 0; row < 3; ++row) {
      const double tap = Filters{args}({Sweep{0, 0, row}.batch(), 0, n}, k);
      moments[row][0] += tap, moments[row][1] = fma(tap, tap, moments[row][1]);
    }
#pragma unroll
  for (u32 row = 0; row < 3; ++row) store_shared(slot(row, share), moments[row]);
  __syncthreads();  // all shares are in shared memory
  if (share) return;

  double energy = 0, weakest = 0x1p1000;
#pragma unroll
  for (u32 row = 0; row < 3; ++row) {
    double sum = 0, squares = 0;
#pragma unroll 8
    for (u32 sharer = 0; sharer < 32; ++sharer) {
      const auto part = load_shared<Pack<double, 2>>(slot(row, sharer));
      sum += part[0], squares += part[1];
    }
    energy += squares, weakest = least(weakest, squares - sum * sum / ${ n });
  }
  if (energy <= MOST_IMBALANCE * weakest && energy < double(HUGE_VALUE) * HUGE_VALUE) return;
  for (Index pair = 0; pair < ${ pairs }; ++pair) store_global<u32>(mode_of(args, pair), DIRECT);
}
