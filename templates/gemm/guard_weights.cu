// Checks that faint values have not spoilt a weight gradient, and raises the flag if they may have.
//
// A faint value is off by at most 2^-25 of its channel's scale. That moves a result by at most
//     2^-25 * (row's scale * column's sum of magnitudes + row's sum of magnitudes * column's scale).
// A block takes 32 rows by 32 columns. In each row and each column of those, the L2 norm of these
// bounds must be under 2^-20 of that of the results, which must be finite.
struct Tile {
  Index batch, row, column;
};
//% include "gemm/output.cuh"
//% include "gemm/channels.cuh"

constexpr int THREADS = ${ launch.threads }, WARPS = THREADS / 32, PITCH = 33;
static_assert(32 * PITCH * sizeof(double) == ${ launch.shared_bytes });

// The last patch is moved back, so that it is as full as the others.
inline Index start_of(Index patch, Index count) { return count < 32 ? 0 : least(32 * patch, count - 32); }
inline u32 margin_at(u32 row, u32 column) { return shared_base() + (column * PITCH + row) * sizeof(double); }

KERNEL(THREADS, 1) guard_weights(const __grid_constant__ Arguments args) {
  const Output output{args};
  const Channels channels{args};
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Index patch = blockIdx.x;
  const Index row = start_of(take(patch, ceil_div<Index>(output.rows(), 32)), output.rows()) + lane;
  const Index first = start_of(take(patch, ceil_div<Index>(output.columns(), 32)), output.columns());
  follow_earlier_kernels();

  // A margin is the square of a result less that of its bound, in double so that none overflows.
  const Norms down = channels.of_row(patch, row);
  double margins[32 / WARPS];
#pragma unroll
  for (int i = 0; i < 32 / WARPS; ++i) {
    const Index column = first + i * WARPS + warp;
    const Norms across = channels.of_column(patch, column);
    const double result = load_global<float>(output.address(output.nearest({patch, row, column})));
    const double bound = 0x1p-5 * (double(scale_for(down.largest)) * across.sum + double(down.sum) * scale_for(across.largest));
    margins[i] = row < output.rows() && column < output.columns() ? result * result - bound * bound : 0;
  }
#pragma unroll
  for (int i = 0; i < 32 / WARPS; ++i) store_shared(margin_at(lane, i * WARPS + warp), margins[i]);
  __syncthreads();  // all margins are there
  if (warp > 1) return;

  double sum = 0;  // of a row in one warp, and of a column in the other
#pragma unroll
  for (u32 i = 0; i < 32; ++i) sum += load_shared<double>(warp ? margin_at(i, lane) : margin_at(lane, i));
  if (!(sum >= 0 && sum < 0x1p1000)) store_global(args.flag, 1u);
}
