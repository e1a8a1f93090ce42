//% import "load/cp_async.j2" as cp_async with context
// Implicit GEMM on the FMA pipe: out[m, n] = sum over k of a[m, k] * b[n, k].
//
// A block owns a tile of TILE_M by TILE_N, and goes through K in k-tiles of TILE_K.
// A k-tile's operands lie MN-major in shared memory, as [k][m] and [k][n], in a pipeline of STAGES stages.
// A thread owns THREAD_M by THREAD_N accumulators, in squares of GROUP, which is what one 128-bit
// load brings. Its warp's other lanes own the squares in between, so no load has a bank conflict.
//% include "gemm/scheduler.cuh"
//% include "load/cp_async.cuh"
//% include "epilogue/output.cuh"
//% if schedule.cluster_reduction
//% include "gemm/cluster_reduce.cuh"
//% endif
${ cp_async.declare("A", a) }
${ cp_async.declare("B", b) }

constexpr int THREADS = ${ launch.threads }, TILE_K = ${ tile_k }, STAGES = ${ stages };
constexpr int TILE_M = A::TILE_MN, TILE_N = B::TILE_MN;
constexpr int THREAD_M = ${ thread_tile.shape[0] }, THREAD_N = ${ thread_tile.shape[1] };
constexpr int LANES_M = ${ thread_tile.lanes_m }, LANES_N = 32 / LANES_M;

using Accumulator = Output::Accumulator;
constexpr int GROUP = 16 / sizeof(Accumulator);
using Group = Pack<Accumulator, GROUP>;
constexpr int WARPS_N = TILE_N / (THREAD_N * LANES_N);
constexpr u32 STAGE_BYTES = A::STAGE_BYTES + B::STAGE_BYTES;
static_assert(STAGES * STAGE_BYTES <= ${ launch.shared_bytes });
static_assert(THREADS * THREAD_M * THREAD_N == TILE_M * TILE_N);

// A thread's rows (M), or its columns (N): COUNT of them, in groups that lie LANES groups apart.
template <int COUNT, int LANES>
struct ThreadSlice {
  int first;
  int operator[](int i) const { return first + i / GROUP * GROUP * LANES + i % GROUP; }

  struct Values {
    Group groups[COUNT / GROUP];
    Accumulator operator[](int i) const { return groups[i / GROUP][i % GROUP]; }
  };

  Values load(u32 slot) const {
    Values values;
#pragma unroll
    for (int i = 0; i < COUNT; i += GROUP) values.groups[i / GROUP] = load_shared<Group>(slot + (*this)[i] * sizeof(Accumulator));
    return values;
  }
};

using Rows = ThreadSlice<THREAD_M, LANES_M>;
using Columns = ThreadSlice<THREAD_N, LANES_N>;
using Accumulators = Accumulator[THREAD_M][THREAD_N];

// Goes in serpentine order, so that each multiply-add finds one operand in the register reuse cache.
inline void add_outer_product(Accumulators& acc, const Rows::Values& a, const Columns::Values& b) {
#pragma unroll
  for (int t = 0; t < THREAD_M * THREAD_N; ++t) {
    const int i = t / THREAD_N, j = i % 2 ? THREAD_N - 1 - t % THREAD_N : t % THREAD_N;
    acc[i][j] = fma(a[i], b[j], acc[i][j]);
  }
}

// Accumulates the k-tiles from `first` up to `end`.
inline void mainloop(const Arguments& args, Coord tile, Index first, Index end, Rows rows, Columns columns, Accumulators& acc) {
//% if schedule.k_tiles == 1
  end = opaque(end);  // With no loop, ptxas would put off the FFMAs until the stores, and spill their operands.
//% endif
  const u32 shared_a = shared_base(), shared_b = shared_a + A::STAGE_BYTES;
  Gather<A, THREADS> gather_a({args}, tile.batch, tile.row, shared_a);
  Gather<B, THREADS> gather_b({args}, tile.batch, tile.column, shared_b);
  auto start = [&](Index k_tile, u32 stage) { gather_a.start(k_tile, k_tile < end, stage), gather_b.start(k_tile, k_tile < end, stage); };
  auto land = [&](u32 stage) { gather_a.land(stage), gather_b.land(stage), cp_async_commit(); };

#pragma unroll ${ 1 if stages > 4 else "" }
  for (int i = 0; i < STAGES - 1; ++i) start(first + i, i * STAGE_BYTES), land(i * STAGE_BYTES);
  cp_async_wait<STAGES - 2>();
  __syncthreads();  // the first k-tile has landed, for all to read

  u32 reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
  auto a = rows.load(shared_a);
  auto b = columns.load(shared_b);
  // For each k: THREAD_M * THREAD_N FFMA and (THREAD_M + THREAD_N) / 4 LDS.
  // For each k-tile: the copies, in one burst as ptxas pads every burst, a barrier and a branch.
#pragma unroll 1
  for (Index k_tile = first; k_tile < end; ++k_tile) {
    start(k_tile + STAGES - 1, writing);
    unrolled<TILE_K>([&](auto slot) {
      if (slot == TILE_K - 1) {
        land(writing);
        cp_async_wait<STAGES - 2>();
        __syncthreads();  // the next k-tile has landed, and all have read this one, whose stage is free
        writing = reading;
        reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
      }
      const auto next_a = rows.load(shared_a + reading + (slot + 1) % TILE_K * A::SLOT_PITCH);
      const auto next_b = columns.load(shared_b + reading + (slot + 1) % TILE_K * B::SLOT_PITCH);
      add_outer_product(acc, a, b);
      a = next_a, b = next_b;
    });
  }
  cp_async_wait<0>();
}

template <class Visit>
inline void for_each_accumulator(Visit visit) {
#pragma unroll
  for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_N; ++j) visit(i, j);
}

inline void accumulate(const Arguments& args, const WorkTile& work, Rows rows, Columns columns, Accumulators& acc) {
  for_each_accumulator([&](int i, int j) { acc[i][j] = 0; });
//% if run is none
  mainloop(args, work.tile, work.first_k_tile, work.end_k_tile, rows, columns, acc);
  // Adding zero frees the accumulators from the aligned registers that a vector store wants them in.
  // There, most multiply-adds would read two operands from one register bank.
  for_each_accumulator([&](int i, int j) { acc[i][j] += 0; });
//% else
  // The rounding error grows with the length of a sum, so a long K is accumulated in runs of k-tiles.
  const Index run = ${ run };
  volatile Accumulators totals;  // in local memory
  for_each_accumulator([&](int i, int j) { totals[i][j] = 0; });
  for (Index first = work.first_k_tile; first < work.end_k_tile; first += run) {
    mainloop(args, work.tile, first, least(first + run, work.end_k_tile), rows, columns, acc);
    for_each_accumulator([&](int i, int j) { totals[i][j] = totals[i][j] + acc[i][j], acc[i][j] = 0; });
    __syncthreads();  // all have read the stages, which the next run overwrites
  }
  for_each_accumulator([&](int i, int j) { acc[i][j] = totals[i][j]; });
//% endif
}

// It goes by rows or by vectors of columns, whichever keep to their channels.
inline void store(const Output& output, const Coord& tile, Rows rows, Columns columns, const Accumulators& acc) {
  constexpr int VECTOR = Output::VECTOR, VECTORS = THREAD_N / VECTOR;
  constexpr u32 LANES_DOWN = 2 * (LANES_M - 1), LANES_ACROSS = 31 - LANES_DOWN;  // the bits of a lane that tell its rows, and its columns
  At across[VECTORS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) across[v] = output.batch(tile.batch) + output.column(tile.column + columns[v * VECTOR]);
  auto at = [&](int i, int v, int j) { return across[v] + output.row(tile.row + rows[i]) + j * output.next_column(); };
  auto has = [&](int i, int v) { return (tile.row + rows[i] < output.rows()) & (tile.column + columns[v * VECTOR] < output.columns()); };
  if constexpr (Output::CHANNELS_ON_ROWS) unrolled<THREAD_M>([&](int i) {
    output.store<VECTORS, VECTOR, false, 1, LANES_ACROSS>([&](int v, int j) { return at(i, v, j); }, [&](int v) { return has(i, v); }, [&](int v, int j) { return acc[i][v * VECTOR + j]; });
  });
  else unrolled<VECTORS>([&](int v) {
    output.store<THREAD_M, VECTOR, true, VECTOR, LANES_DOWN>([&](int i, int j) { return at(i, v, j); }, [&](int i) { return has(i, v); }, [&](int i, int j) { return acc[i][v * VECTOR + j]; });
  });
}

inline void store_partial(const Schedule& schedule, Index partial_index, Rows rows, Columns columns, const Accumulators& acc) {
#pragma unroll
  for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_N; j += GROUP) {
      Group group;
#pragma unroll
      for (int k = 0; k < GROUP; ++k) group[k] = acc[i][j + k];
      schedule.store_partial(partial_index, rows[i], columns[j], group);
    }
}

KERNEL(THREADS, ${ resident }) simt_gemm(const __grid_constant__ Arguments args) {
  pdl_sync();
  const Schedule schedule{args};
  const WorkTile work = schedule.work_tile(blockIdx.x);
  // Lanes pair up along N, the pattern that shared memory broadcasts fastest.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const Rows rows{warp / WARPS_N * THREAD_M * LANES_M + lane / 2 % LANES_M * GROUP};
  const Columns columns{warp % WARPS_N * THREAD_N * LANES_N +
                        (lane / (2 * LANES_M) * 2 + lane % 2) * GROUP};

  if (!work.partial) Output{args}.prefetch_operands<TILE_M, TILE_N>(work.tile, threadIdx.x, THREADS);
  Accumulators acc;
  accumulate(args, work, rows, columns, acc);
  if constexpr (CLUSTER_REDUCTION) __syncthreads();  // all have read the stages, whose memory the accumulators take over
  if constexpr (SPLIT_K) if (work.partial) store_partial(schedule, work.partial_index, rows, columns, acc);
  if constexpr (WHOLE_TILES) if (!work.partial) store(Output{args}, work.tile, rows, columns, acc);
//% if schedule.cluster_reduction
  cluster_reduce(args, work.tile);
//% endif
}
