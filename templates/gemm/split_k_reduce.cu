// The split-K reduction: out = epilogue(sum over the splits of partials[split][tile][m][n]), in a fixed order.
// A thread owns 16 bytes of accumulators: VECTORS of the output's vectors, spread along N.
// Where the elements are few and their splits many, several workers, LANES threads apart, share the splits.
// For the sake of an epilogue's reductions, a warp takes 8 rows of 4 threads instead.
//% include "gemm/scheduler.cuh"
//% include "epilogue/output.cuh"

constexpr u32 THREADS = ${ launch.threads }, LANES = ${ lanes }, IN_FLIGHT = 8;

KERNEL(THREADS, 1) split_k_reduce(const __grid_constant__ Arguments args) {
  using Accumulator = Output::Accumulator;
  using Vector = Pack<Accumulator, Output::VECTOR>;
  constexpr int COUNT = 16 / sizeof(Accumulator), VECTORS = 16 / sizeof(Vector);
  using Accumulators = Pack<Accumulator, COUNT>;
  const Schedule schedule{args};
  const Output output{args};
  const int spread = schedule.tile_n() / VECTORS;

  const u32 workers = ${ loosened(workers) }, worker = threadIdx.x / LANES & workers - 1;
  Index index = ((Index(blockIdx.x) * THREADS + threadIdx.x) / LANES >> __ffs(workers) - 1) * LANES + threadIdx.x % LANES;
  constexpr int ACROSS = Output::REDUCES ? 4 : 1, DOWN = Output::REDUCES ? 8 : 1;
  const int beside = take(index, ACROSS), below = take(index, DOWN);
  const int column = (take(index, spread / Output::VECTOR / ACROSS) * ACROSS + beside) * Output::VECTOR, row = take(index, schedule.tile_m() / DOWN) * DOWN + below;
  const Index split_tiles = ${ loosened(schedule.split_tiles) };
  const Index member = take(index, Schedule::MEMBERS);
  const Coord whole = schedule.tile(schedule.whole_tiles() + index), tile = schedule.member(whole, member);
  const bool inside = index < split_tiles && schedule.has_member(whole, member) && tile.row + row < output.rows() && tile.column + column < output.columns();
  const Accumulator* from = opaque(schedule.partial<Accumulator>((worker * split_tiles + index) * Schedule::MEMBERS + member, row, column));
  const u64 apart = u64(workers * split_tiles * Schedule::MEMBERS) * (schedule.tile_m() * schedule.tile_n());
  pdl_sync();

  Accumulators acc{};
#pragma unroll 1
  for (Index first = worker; inside && first < schedule.splits(); first += IN_FLIGHT * workers) {
    Vector parts[IN_FLIGHT][VECTORS] = {};
#pragma unroll
    for (int turn = 0; turn < IN_FLIGHT; ++turn, from += apart)
#pragma unroll
      for (int i = 0; i < VECTORS; ++i)
        if (first + turn * workers < schedule.splits()) parts[turn][i] = load_global<Vector>(from + i * spread);
#pragma unroll
    for (int turn = 0; turn < IN_FLIGHT; ++turn)
#pragma unroll
      for (int i = 0; i < COUNT; ++i) acc[i] += parts[turn][i / Output::VECTOR][i % Output::VECTOR];
  }
  if (workers > 1) {
    store_shared(shared_base() + 16 * threadIdx.x, acc);
    __syncthreads();  // each worker's accumulators are in shared memory
    if (worker) return;
    for (u32 other = 1; other < workers; ++other) {
      const Accumulators part = load_shared<Accumulators>(shared_base() + 16 * (threadIdx.x + other * LANES));
#pragma unroll
      for (int i = 0; i < COUNT; ++i) acc[i] += part[i];
    }
  }
  if (!Output::REDUCES && !inside) return;

  const auto at = output.batch(tile.batch) + output.row(tile.row + row);
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) {
    const Index n = tile.column + column + i * spread;
    output.store<Output::CHANNELS_ON_ROWS ? 0b00011 : 0b11100>(at + output.column(n), inside & (n < output.columns()), &acc[i * Output::VECTOR]);
  }
}
