// Adds up the partial pieces of each split tile, always in the same order, and stores the result.
// A thread owns 16 bytes of sums: VECTORS of the output's vectors, spread over a row of the tile.
// Where the sums are few and their pieces many, several workers, LANES threads apart, share those pieces.
//% include "gemm/schedule.cuh"
//% include "gemm/output.cuh"

constexpr u32 THREADS = ${ launch.threads }, LANES = ${ lanes };

KERNEL(THREADS, 1) finish(const __grid_constant__ Arguments args) {
  using Sum = Output::Sum;
  using Vector = Pack<Sum, Output::VECTOR>;
  constexpr int COUNT = 16 / sizeof(Sum), VECTORS = 16 / sizeof(Vector);
  using Sums = Pack<Sum, COUNT>;
  const Schedule schedule{args};
  const Output output{args};
  const int spread = schedule.tile_columns() / VECTORS;

  const u32 workers = ${ workers }, worker = threadIdx.x / LANES & workers - 1;
  Index index = (Index(blockIdx.x) * THREADS + threadIdx.x) / (LANES * workers) * LANES + threadIdx.x % LANES;
  const int column = take(index, spread / Output::VECTOR) * Output::VECTOR, row = take(index, schedule.tile_rows());
  const Index left_over = ${ schedule.split_tiles };
  const Tile tile = schedule.tile(schedule.whole_tiles() + index);
  follow_earlier_kernels();
//% if "flag" in launch.arrays
  if (!load_global<u32>(args.flag)) return;
//% endif
  const bool inside = index < left_over && tile.row + row < output.rows() && tile.column + column < output.columns();

  Sums sums{};
  if (inside) {
#pragma unroll 8
    for (Index split = worker; split < schedule.splits(); split += workers)
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) {
        const auto part = load_global<Vector>(schedule.partial<Sum>(split * left_over + index, row, column) + i * spread);
#pragma unroll
        for (int j = 0; j < Output::VECTOR; ++j) sums[i * Output::VECTOR + j] += part[j];
      }
  }
  if (workers > 1) {
    store_shared(shared_base() + 16 * threadIdx.x, sums);
    __syncthreads();  // each worker's sums are there
    if (worker) return;
    for (u32 other = 1; other < workers; ++other) {
      const Sums part = load_shared<Sums>(shared_base() + 16 * (threadIdx.x + other * LANES));
#pragma unroll
      for (int i = 0; i < COUNT; ++i) sums[i] += part[i];
    }
  }
  if (!inside) return;
//% if rounding is defined
#pragma unroll
  for (int i = 0; i < COUNT; ++i) sums[i] = widen(narrow<${ rounding.cuda }>(sums[i]));
//% endif

  const auto at = output.batch(tile.batch) + output.row(tile.row + row);
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) {
    const Index across = tile.column + column + i * spread;
    if (across < output.columns()) output.store(at + output.column(across), &sums[i * Output::VECTOR]);
  }
}
