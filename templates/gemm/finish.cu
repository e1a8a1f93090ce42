// Adds up the partial pieces of each split tile, always in the same order, and stores the result.
// A thread owns one 16-byte group of sums.
//% include "gemm/schedule.cuh"
//% include "gemm/output.cuh"

constexpr int THREADS = ${ launch.threads };

KERNEL(THREADS, 1) finish(const __grid_constant__ Arguments args) {
  using Sum = Output::Sum;
  constexpr int GROUP = 16 / sizeof(Sum);
  using Group = Pack<Sum, GROUP>;
  const Schedule schedule{args};
  const Output output{args};

  Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
  const int column = take(index, TILE_COLUMNS / GROUP) * GROUP, row = take(index, TILE_ROWS);
  const Index left_over = ${ schedule.split_tiles };
  const Tile tile = schedule.tile(schedule.whole_tiles() + index);
  if (index >= left_over || tile.row + row >= output.rows() || tile.column + column >= output.columns()) return;

  Group sums{};
#pragma unroll 8
  for (Index split = 0; split < schedule.splits(); ++split) {
    const auto part = load_global<Group>(schedule.partial<Sum>(split * left_over + index, row, column));
#pragma unroll
    for (int i = 0; i < GROUP; ++i) sums[i] += part[i];
  }
  const auto at = output.batch(tile.batch) + output.row(tile.row + row);
#pragma unroll
  for (int i = 0; i < GROUP; i += Output::VECTOR)
    if (tile.column + column + i < output.columns()) output.store(at + output.column(tile.column + column + i), &sums[i]);
}
