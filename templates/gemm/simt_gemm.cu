//% import "load/cp_async.j2" as cp_async with context
// Implicit GEMM on the FMA pipe: out[m, n] = sum over k of a[m, k] * b[n, k].
//
// A block owns a tile of TILE_M by TILE_N, and goes through K in k-tiles of TILE_K.
// A k-tile's operands lie MN-major in shared memory, as [k][m] and [k][n], in a pipeline of STAGES stages.
//% include "gemm/scheduler.cuh"
//% include "load/cp_async.cuh"
//% include "epilogue/output.cuh"
//% if schedule.cluster_reduction
//% include "gemm/cluster_reduce.cuh"
//% endif
${ cp_async.declare("A", a) }
${ cp_async.declare("B", b) }
//% include "gemm/thread_tile.cuh"

constexpr int THREADS = ${ launch.threads }, TILE_K = ${ tile_k }, STAGES = ${ stages };
constexpr u32 STAGE_BYTES = A::STAGE_BYTES + B::STAGE_BYTES;
static_assert(STAGES * STAGE_BYTES <= ${ launch.shared_bytes });
static_assert(THREADS * THREAD_M * THREAD_N == TILE_M * TILE_N);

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
//% if run is not none
  __syncthreads();  // all have read the stages, which the next run overwrites
//% endif
}

KERNEL(THREADS, ${ resident }) simt_gemm(const __grid_constant__ Arguments args) {
  pdl_sync();
  const Schedule schedule{args};
  const WorkTile work = schedule.work_tile(blockIdx.x);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const Rows rows = rows_of(warp, lane);
  const Columns columns = columns_of(warp, lane);

  if (!work.partial) Output{args}.prefetch_operands<TILE_M, TILE_N>(work.tile, threadIdx.x, THREADS);
  Accumulators acc;
  accumulate(args, work, acc, [&](Index first, Index end) { mainloop(args, work.tile, first, end, rows, columns, acc); });
  if constexpr (CLUSTER_REDUCTION) __syncthreads();  // all have read the stages, whose memory the accumulators take over
  if constexpr (SPLIT_K) if (work.partial) store_partial(schedule, work.partial_index, rows, columns, acc);
  if constexpr (WHOLE_TILES) if (!work.partial) store(Output{args}, work.tile, rows, columns, acc);
//% if schedule.cluster_reduction
  cluster_reduce(args, work.tile);
//% endif
}
