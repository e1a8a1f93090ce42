// Adds up the partial pieces of each split tile, always in the same order, and stores the result.
// A thread owns 16 bytes of sums: VECTORS of the output's vectors, spread over a row of the tile.
//% include "gemm/schedule.cuh"
//% include "gemm/output.cuh"

constexpr int THREADS = ${ launch.threads };

KERNEL(THREADS, 1) finish(const __grid_constant__ Arguments args) {
  using Sum = Output::Sum;
  using Vector = Pack<Sum, Output::VECTOR>;
  constexpr int VECTORS = 16 / sizeof(Vector), SPREAD = TILE_COLUMNS / VECTORS;
  const Schedule schedule{args};
  const Output output{args};

  Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
  const int column = take(index, SPREAD / Output::VECTOR) * Output::VECTOR, row = take(index, TILE_ROWS);
  const Index left_over = ${ schedule.split_tiles };
  const Tile tile = schedule.tile(schedule.whole_tiles() + index);
  follow_earlier_kernels();
  if (${ "!load_global<u32>(args.flag) || " if "flag" in launch.arrays else "" }index >= left_over || tile.row + row >= output.rows() || tile.column + column >= output.columns()) return;

  Vector sums[VECTORS] = {};
#pragma unroll 8
  for (Index split = 0; split < schedule.splits(); ++split)
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      const auto part = load_global<Vector>(schedule.partial<Sum>(split * left_over + index, row, column) + i * SPREAD);
#pragma unroll
      for (int j = 0; j < Output::VECTOR; ++j) sums[i][j] += part[j];
    }
  const auto at = output.batch(tile.batch) + output.row(tile.row + row);
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) {
    const Index across = tile.column + column + i * SPREAD;
    if (across < output.columns()) output.store(at + output.column(across), sums[i].items);
  }
}
