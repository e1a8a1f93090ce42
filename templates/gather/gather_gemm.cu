//% import "gather/panel.j2" as panel with context
// Implicit GEMM on operands as they lie: out[m, n] = sum over k of a[m, k] * b[n, k].
//
// The kernel is persistent, and its warps are specialized. Producers gather each operand through registers,
// split it under FP16x3, and store it to a pipeline of stages (see gather.cuh and producer.cuh). Eight
// consumer warps each multiply their own rows by all of the tile's columns, with wgmma or mma.sync.
//% include "ptx/sm80.cuh"
//% include "ptx/sm90.cuh" if wgmma else "ptx/mbarrier.cuh"
//% include "gemm/scheduler.cuh"
//% include "common/epilogue.cuh"
//% include "gemm/accumulators.cuh"
//% include "gemm/epilogue_subtile.cuh"
//% include "gemm/pipeline.cuh"
//% include "gather/gather.cuh"
//% for role in "ab"
${ panel.declare("Panel" ~ role | upper, mainloop.gathers[role], mainloop.layouts[role], role) }
//% endfor
//% for role, records in mainloop.records.items()
${ panel.records("Records" ~ role | upper, records, "records_" ~ role) }
//% endfor

constexpr int CONSUMERS = 8, PRODUCERS = ${ launch.threads } / 32 - CONSUMERS, STORE_WARPS = ${ mainloop.store_warps };  // warps
constexpr bool STAGED_A = ${ "a" in mainloop.staged }, STAGED_B = ${ "b" in mainloop.staged }, SPLIT = PanelA::SPLIT;
constexpr int GATHERERS = PRODUCERS - STORE_WARPS - (STAGED_A || STAGED_B), DEPTH = PanelA::DEPTH, TILE_M = PanelA::TILE_MN;

using Element = ${ element.cuda };
using Accumulators = Fragments<TILE_M / 128, STORE_WARPS ? 64 : 16, PanelB::TILE_MN>;
//% if mainloop.store_warps
//% include "gemm/store_warp.cuh"
//% else
using Subtile = EpilogueSubtile<TILE_M / CONSUMERS>;
using Subtiles = Pipeline<1, 4 * Subtile::BYTES>;  // one for each warp, which drains it too
//% endif

struct Pipelines {
  using A = Pipeline<${ stages.a }, PanelA::STAGE_BYTES>;
  using B = Pipeline<${ stages.b }, PanelB::STAGE_BYTES>;
  static constexpr u32 SUBTILE_DATA = A::DATA_BYTES + B::DATA_BYTES, A_BARRIERS = SUBTILE_DATA + 2 * Subtiles::DATA_BYTES;
  static constexpr u32 B_BARRIERS = A_BARRIERS + A::BARRIER_BYTES, SUBTILE_BARRIERS = B_BARRIERS + B::BARRIER_BYTES;
  static_assert(SUBTILE_BARRIERS + 2 * Subtiles::BARRIER_BYTES == ${ launch.shared_bytes });

  u32 base = shared_base();
  A a() const { return {base, base + A_BARRIERS}; }
  B b() const { return {base + A::DATA_BYTES, base + B_BARRIERS}; }
  Subtiles subtiles(u32 half) const { return {base + SUBTILE_DATA + half * Subtiles::DATA_BYTES, base + SUBTILE_BARRIERS + half * Subtiles::BARRIER_BYTES}; }
};

//% include "gather/step.cuh"

// Calls visit(work, tile) for each work tile of this block.
template <class Visit>
inline void for_each_work_tile(const Arguments& args, Visit visit) {
  const Schedule schedule{args};
#pragma unroll 1
  for (Index index = blockIdx.x; index < schedule.work_tiles(); index += gridDim.x) {
    const WorkTile work = schedule.work_tile(index);
    visit(work, oriented(work.tile));
  }
}

//% include "gather/producer.cuh"
//% include "gather/rows.cuh"
//% include "gather/multiply.cuh"
//% if "a" in operands
//% include "emulation/fallback.cuh"
//% endif
//% if mainloop.is_split
//% include "emulation/guard.cuh"
//% endif
//% include "gather/consumer.cuh"

KERNEL(${ launch.threads }, 1) gather_gemm(const __grid_constant__ Arguments args) {
  const Pipelines pipelines;
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // tells the compiler that all lanes agree
  if (lane() == 0) {
    if (warp == 0) pipelines.a().init(STAGED_A ? 1 : GATHERERS, CONSUMERS);
    if (warp == 1) pipelines.b().init(STAGED_B ? 1 : GATHERERS, CONSUMERS);
    if (warp == 2 || warp == 3) pipelines.subtiles(warp - 2).init(4, 1);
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
    for_each_work_tile(args, [&](const WorkTile& work, Coord tile) { consumer.compute(work, tile); });
  }
}
