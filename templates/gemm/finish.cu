// Adds up the partial pieces of each split tile, always in the same order, and stores the result.
// A thread owns 16 bytes of sums: VECTORS of the output's vectors, spread over a row of the tile.
// Where the sums are few and their pieces many, WORKERS threads share those pieces.
//% include "gemm/schedule.cuh"
//% include "gemm/output.cuh"
//% include "gemm/team.cuh"

KERNEL(THREADS, 1) finish(const __grid_constant__ Arguments args) {
  using Sum = Output::Sum;
  using Vector = Pack<Sum, Output::VECTOR>;
  constexpr int VECTORS = 16 / sizeof(Vector), SPREAD = TILE_COLUMNS / VECTORS;
  const Schedule schedule{args};
  const Output output{args};

  Index index = line_of(blockIdx.x);
  const int column = take(index, SPREAD / Output::VECTOR) * Output::VECTOR, row = take(index, TILE_ROWS);
  const Index left_over = ${ schedule.split_tiles };
  const Tile tile = schedule.tile(schedule.whole_tiles() + index);
  follow_earlier_kernels();
//% if "flag" in launch.arrays
  if (!load_global<u32>(args.flag)) return;
//% endif
  const bool inside = index < left_over && tile.row + row < output.rows() && tile.column + column < output.columns();

  Vector sums[VECTORS] = {};
  if (inside) {
#pragma unroll 8
    for (Index split = worker(); split < schedule.splits(); split += WORKERS)
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) {
        const auto part = load_global<Vector>(schedule.partial<Sum>(split * left_over + index, row, column) + i * SPREAD);
#pragma unroll
        for (int j = 0; j < Output::VECTOR; ++j) sums[i][j] += part[j];
      }
  }
#pragma unroll
  for (int i = 0; i < VECTORS; ++i)
#pragma unroll
    for (int j = 0; j < Output::VECTOR; ++j) {
      sums[i][j] = sum_over_workers(sums[i][j]);
//% if rounding is defined
      sums[i][j] = widen(narrow<${ rounding.cuda }>(sums[i][j]));
//% endif
    }
  if (!inside || worker()) return;

  const auto at = output.batch(tile.batch) + output.row(tile.row + row);
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) {
    const Index across = tile.column + column + i * SPREAD;
    if (across < output.columns()) output.store(at + output.column(across), sums[i].items);
  }
}
