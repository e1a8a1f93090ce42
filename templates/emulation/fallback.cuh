// The local fallback: a warp computes a stretch of K again for its own results, on the FMA pipe and
// straight from the caller's arrays, which the kernel's own `A` and `B` read.
//% include "emulation/counter.cuh"

// Overwrites `sums`, which start at `corner`. Each lane loads one row and every 32nd column, and the
// lanes pass those round. Where B has no element there is no term, so that a NaN in A cannot spread.
template <class Accumulators>
inline void fall_back(const Arguments& args, Coord corner, Index first_k, Index end_k, Accumulators& sums) {
  constexpr int AHEAD = Accumulators::WIDTH > 64 ? 2 : 4, PASSES = ceil_div(Accumulators::WIDTH, 32), HEIGHT = 16 * Accumulators::BLOCKS;
  constexpr bool HAS_GAPS = ${ mainloop.arrangement.has_gaps };
  static_assert(HEIGHT <= 32);
  const Index m = ${ loosened(mainloop.contraction.m) }, n = ${ loosened(mainloop.contraction.n) }, k_end = least<Index>(end_k, ${ loosened(mainloop.contraction.k) });
  auto own = [&](int pass) { return Position{corner.batch, least<Index>(corner.row + lane() % HEIGHT / 16 * Accumulators::PITCH + lane() % 16, m - 1), least<Index>(corner.column + 32 * pass + lane(), n - 1)}; };
  if (lane() == 0) count_fallback();
  sums = {};
#pragma unroll 1
  for (Index first = first_k; first < k_end; first += AHEAD) {
    float a[AHEAD], b[AHEAD][PASSES];
#pragma unroll
    for (int k = 0; k < AHEAD; ++k) {
      a[k] = first + k < k_end ? A{args}(own(0), first + k) : 0;
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass) b[k][pass] = first + k < k_end ? B{args}(own(pass), first + k) : 0;
    }
#pragma unroll 1
    for (int k = 0; k < AHEAD; ++k) {
      float rows[Accumulators::ROWS];
#pragma unroll
      for (int i = 0; i < Accumulators::ROWS; ++i) rows[i] = __shfl_sync(~0u, a[0], 8 * i + lane() / 4);
#pragma unroll
      for (int j = 0; j < Accumulators::COLUMNS; ++j) {
        const float column = __shfl_sync(~0u, b[0][j / 8], Accumulators::column(j % 8));
        const bool is_term = !HAS_GAPS || __shfl_sync(~0u, int(B{args}.has(own(j / 8), first + k)), Accumulators::column(j % 8));
#pragma unroll
        for (int i = 0; i < Accumulators::ROWS; ++i)
          if (is_term) sums(i, j) = fma(rows[i], column, sums(i, j));
      }
#pragma unroll
      for (int next = 1; next < AHEAD; ++next) {
        a[next - 1] = a[next];
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) b[next - 1][pass] = b[next][pass];
      }
    }
  }
}
