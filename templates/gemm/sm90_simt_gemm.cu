//% import "load/cp_async.j2" as cp_async with context
// simt_gemm.cu with specialized warps, for problems of many large tiles.
//
// The kernel is persistent. One warpgroup, the producer, copies k-tiles into a pipeline of STAGES stages, and gives
// most of its registers to the two consumers. These have room for twice the accumulators, and so need fewer loads
// for each product. They issue no copies, and never wait for each other.
//% include "ptx/mbarrier.cuh"
//% include "ptx/setmaxnreg.cuh"
//% include "gemm/scheduler.cuh"
//% include "gemm/pipeline.cuh"
//% include "load/cp_async.cuh"
//% include "epilogue/output.cuh"
${ cp_async.declare("A", a) }
${ cp_async.declare("B", b) }
//% include "gemm/thread_tile.cuh"

constexpr int PRODUCERS = 128, CONSUMERS = 256, PRODUCER_REGISTERS = 56, CONSUMER_REGISTERS = 224;
constexpr int TILE_K = ${ tile_k }, UNROLL = ${ unroll }, STAGES = ${ stages };
// The loads run one slot ahead of the products, so a stage ends in a spare slot, whose values go unused.
using Stages = Pipeline<STAGES, A::STAGE_BYTES + B::STAGE_BYTES + B::SLOT_PITCH>;
static_assert(Stages::DATA_BYTES + Stages::BARRIER_BYTES == ${ launch.shared_bytes });
static_assert(CONSUMERS * THREAD_M * THREAD_N == TILE_M * TILE_N && TILE_K % UNROLL == 0 && A::ASYNC && B::ASYNC);

template <class Visit>
inline void for_each_work_tile(const Arguments& args, Visit visit) {
  const Schedule schedule{args};
#pragma unroll 1
  for (Index index = blockIdx.x; index < schedule.end_of(blockIdx.x); index += gridDim.x) visit(schedule.work_tile(index));
}

inline void produce(const Arguments& args, Stages pipeline) {
  for_each_work_tile(args, [&](const WorkTile& work) {
    Gather<A, PRODUCERS> gather_a({args}, work.tile.batch, work.tile.row, 0);
    Gather<B, PRODUCERS> gather_b({args}, work.tile.batch, work.tile.column, A::STAGE_BYTES);
#pragma unroll 1
    for (Index k_tile = work.first_k_tile; k_tile < work.end_k_tile; ++k_tile, pipeline.advance()) {
      pipeline.wait_until_empty();
      gather_a.start(k_tile, true, pipeline.data()), gather_b.start(k_tile, true, pipeline.data());
      cp_async_hold(pipeline.full());
      arrive_as_warp(pipeline.full());
    }
    if (!work.partial) Output{args}.prefetch_operands<TILE_M, TILE_N>(work.tile, threadIdx.x, PRODUCERS);
  });
  cp_async_commit(), cp_async_wait<0>();
}

// Adds a stage to the accumulators. For each k: THREAD_M * THREAD_N FFMA and (THREAD_M + THREAD_N) / 4 LDS.
// A scheduler has only two such warps, so ptxas's order matters: forms that mean the same differ by up to 5%.
inline void multiply(u32 stage, Rows rows, Columns columns, Accumulators& acc) {
  // From the thread's own first element, all others are literals away.
  u32 own_a = opaque(u32(stage + rows.first * sizeof(Accumulator))), own_b = opaque(u32(stage + A::STAGE_BYTES + columns.first * sizeof(Accumulator)));
  const u32 end = own_a + A::STAGE_BYTES;
  auto a = Rows{}.load<true>(own_a);
  auto b = Columns{}.load<true>(own_b);
#pragma unroll 1
  do {
    unrolled<UNROLL>([&](auto slot) {
      const auto next_b = Columns{}.load<true>(own_b + (slot + 1) * B::SLOT_PITCH);
      const auto next_a = Rows{}.load<true>(own_a + (slot + 1) * A::SLOT_PITCH);
      add_outer_product(acc, a, b);
      a = next_a, b = next_b;
    });
    own_a = opaque(own_a + UNROLL * A::SLOT_PITCH), own_b = opaque(own_b + UNROLL * B::SLOT_PITCH);
  } while (own_a != end);
}

inline void consume(const Arguments& args, Stages pipeline) {
  const int thread = threadIdx.x - PRODUCERS, warp = thread / 32, lane = thread % 32;
  const Rows rows = rows_of(warp, lane);
  const Columns columns = columns_of(warp, lane);
  for_each_work_tile(args, [&](const WorkTile& work) {
    Accumulators acc;
    accumulate(args, work, acc, [&](Index first, Index end) {
#pragma unroll 1
      for (Index k_tile = first; k_tile < end; ++k_tile, pipeline.advance()) {
        pipeline.wait_until_full();
        multiply(pipeline.data(), rows, columns, acc);
        arrive_as_warp(pipeline.empty());
      }
    });
    if constexpr (SPLIT_K) if (work.partial) return store_partial(Schedule{args}, work.partial_index, rows, columns, acc);
    if constexpr (WHOLE_TILES) store(Output{args}, work.tile, rows, columns, acc);
  });
}

KERNEL(PRODUCERS + CONSUMERS, 1) sm90_simt_gemm(const __grid_constant__ Arguments args) {
  const Stages pipeline{shared_base(), shared_base() + Stages::DATA_BYTES};
  if (threadIdx.x == 0) pipeline.init(PRODUCERS / 32, CONSUMERS / 32);
  __syncthreads();  // no warp uses an mbarrier before its init
  pdl_sync();
  if (__shfl_sync(~0u, threadIdx.x, 0) < PRODUCERS) reg_dealloc<PRODUCER_REGISTERS>(), produce(args, pipeline);
  else reg_alloc<CONSUMER_REGISTERS>(), consume(args, pipeline);
}
