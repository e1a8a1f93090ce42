// The roles of a block's warps. The kernel's own file says what they go through, with two functions that
// each call visit(work, tile): for_each_sweep, for each pass along K, and for_each_result.
//% include "gather/producer.cuh"
//% include "gather/rows.cuh"
//% include "gather/multiply.cuh"
//% if operands
//% include "emulation/fallback.cuh"
//% endif
//% if mainloop.is_split
//% include "emulation/guard.cuh"
//% endif
//% if mainloop.stationary
//% include "gather/record.cuh"
//% endif
//% include "gather/consumer.cuh"

// What a consumer warp does with a work tile. The kernel's own file has this too.
inline void compute(const Arguments& args, Consumer& consumer, WorkTile work, Coord tile);

KERNEL(${ launch.threads }, 1) ${ launch.name }(const __grid_constant__ Arguments args) {
  const Pipelines pipelines;
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // tells the compiler that all lanes agree
  if (lane() == 0) {
    if (warp == 0) pipelines.a().init(STAGED_A ? 1 : GATHERERS, CONSUMERS);
    if (warp == 1) pipelines.b().init(STATIONARY_B ? CONSUMERS : STAGED_B ? 1 : GATHERERS, CONSUMERS);
    if (warp == 2 || warp == 3) pipelines.subtiles(warp - 2).init(1, 4);
    fence_mbarrier_init();
  }
  __syncthreads();  // no warp uses an mbarrier before its init
  pdl_sync();

  if (warp < PRODUCERS) {
//% if mainloop.warps.moves_registers
    reg_dealloc<${ mainloop.warps.producer_registers }>();
//% endif
    if (warp < GATHERERS) gather(args, pipelines, warp);
//% if mainloop.store_warps
    else if (warp >= PRODUCERS - STORE_WARPS) store_half(args, pipelines.subtiles(warp % 2), warp % 2);
//% endif
    else if (${ not wgmma } || lane() == 0) copy(args, pipelines);
  } else {
//% if mainloop.warps.moves_registers
    reg_alloc<${ mainloop.warps.consumer_registers }>();
//% endif
    Consumer consumer{args, pipelines, warp - PRODUCERS};
//% if mainloop.stationary
    consumer.make_stages_of_b();
//% endif
    const Schedule schedule{args};
    // Not for_each_work_tile: at each further level of inlining, the compiler goes over the whole mainloop again.
#pragma unroll 1
    for (Index index = blockIdx.x; index < schedule.end_of(blockIdx.x); index += gridDim.x) {
      const WorkTile work = schedule.work_tile(index);
      compute(args, consumer, work, oriented(work.tile));
    }
//% if mainloop.store_warps
    consumer.filler.finish(args);
//% endif
  }
}
