// Checks that faint values have not spoilt a weight gradient, and raises the flag if they may have.
//
// A faint value is off by at most 2^-25 of its channel's scale. That moves a result by at most
//     2^-25 * (row's scale * column's sum of magnitudes + row's sum of magnitudes * column's scale).
// A warp takes 32 rows by 32 columns. In each row and each column of those, the L2 norm of these
// bounds must be under 2^-20 of that of the results, which must be finite.
struct Tile {
  Index batch, row, column;
};
//% include "gemm/output.cuh"
//% include "gemm/channels.cuh"

constexpr int THREADS = ${ launch.threads };

// The last patch is moved back, so that it is as full as the others.
inline Index start_of(Index patch, Index count) { return count < 32 ? 0 : least(32 * patch, count - 32); }

KERNEL(THREADS, 1) guard_weights(const __grid_constant__ Arguments args) {
  const Output output{args};
  const Channels channels{args};
  Index patch = (Index(blockIdx.x) * THREADS + threadIdx.x) / 32;
  const Index row = start_of(take(patch, ceil_div<Index>(output.rows(), 32)), output.rows()) + threadIdx.x % 32;
  const Index first = start_of(take(patch, ceil_div<Index>(output.columns(), 32)), output.columns());
  follow_earlier_kernels();
  if (patch >= ${ batch }) return;

  // The squares of the results less those of their bounds, in double so that none overflows.
  const Norms down = channels.of_row(patch, row);
  double row_margin = 0;
  bool holds = true;
#pragma unroll 4
  for (Index column = first; column < least(first + 32, output.columns()); ++column) {
    const Norms across = channels.of_column(patch, column);
    const double result = load_global<float>(output.address(output.nearest({patch, row, column})));
    const double bound = 0x1p-5 * (double(scale_for(down.largest)) * across.sum + double(down.sum) * scale_for(across.largest));
    double margin = row < output.rows() ? result * result - bound * bound : 0;
    row_margin += margin;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) margin += __shfl_xor_sync(~0u, margin, distance);
    holds &= margin >= 0;
  }
  if (!(holds && row_margin >= 0 && row_margin < 0x1p1000)) store_global(args.flag, 1u);
}
