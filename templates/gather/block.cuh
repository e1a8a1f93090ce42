//% import "gather/panel.j2" as panel with context
// What all warps of a block agree on: the panels, the pipelines in shared memory, and the work tiles.
//% include "ptx/sm80.cuh"
//% include "ptx/sm90.cuh" if wgmma else "ptx/mbarrier.cuh"
//% include "gemm/scheduler.cuh"
//% if live_taps
//% include "gemm/live_taps.cuh"
//% endif
//% include "epilogue/output.cuh"
//% include "gemm/accumulators.cuh"
//% include "epilogue/fragments.cuh"
//% include "gemm/pipeline.cuh"
//% include "gather/gather.cuh"
//% for role in "ab"
${ panel.declare("Panel" ~ role | upper, mainloop.gathers[role], mainloop.layouts[role], role not in mainloop.copied and role) }
//% endfor
//% for role, records in mainloop.records.items()
${ panel.records("Records" ~ role | upper, records, role in mainloop.copied and "records_" ~ role, role not in mainloop.copied) }
//% endfor

constexpr int CONSUMERS = 8, PRODUCERS = ${ launch.threads } / 32 - CONSUMERS, STORE_WARPS = ${ mainloop.store_warps };  // warps
constexpr bool STAGED_A = ${ "a" in mainloop.staged }, STAGED_B = ${ "b" in mainloop.staged }, SPLIT = PanelA::SPLIT;
constexpr bool STATIONARY_B = ${ mainloop.stationary }, COPIES = ${ mainloop.copied != "" };  // if so, all B's stages stay in shared memory
constexpr int GATHERERS = PRODUCERS - STORE_WARPS - COPIES, DEPTH = PanelA::DEPTH, TILE_M = PanelA::TILE_MN;

using Element = ${ element.cuda };
using Accumulators = Fragments<TILE_M / 128, STORE_WARPS ? 64 : 16, PanelB::TILE_MN>;
//% if mainloop.store_warps
//% include "epilogue/store_warp.cuh"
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

  u32 base = __shfl_sync(~0u, shared_base(), 0);  // or the compiler would work it out anew for each use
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
  for (Index index = blockIdx.x; index < schedule.end_of(blockIdx.x); index += gridDim.x) {
    const WorkTile work = schedule.work_tile(index);
    visit(work, oriented(work.tile));
  }
}
