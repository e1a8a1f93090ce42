// The producers. GATHERERS warps take the units of each stage in turn. If a pre-pass has made an
// operand's stages, one more warp copies them.

// Calls fill_a(tile, k_tile) and fill_b(tile, k_tile) for each stage of this block, in the consumers' order.
template <class FillA, class FillB>
inline void for_each_stage(const Arguments& args, FillA fill_a, FillB fill_b) {
  for_each_sweep(args, [&](const WorkTile& work, Coord tile) {
#pragma unroll 1
    for (Step step(args, work); step; step.advance()) {
      if (step.has_new_a) fill_a(tile, step.k_tile);
      fill_b(tile, step.k_tile);
    }
  });
}

// `turn` is the unit of this stage that is this warp's first. Loads to registers start before the stage is free.
template <class Panel, int STAGES>
inline void gather_stage(const Panel& panel, Index batch, Index first_mn, Index k_tile, Pipeline<STAGES, Panel::STAGE_BYTES>& pipeline, u32& turn) {
  const Window window = window_of(panel, batch, first_mn, k_tile);
  const u32 units = Unit<Panel>::count(window);
  const bool has_first = turn == 0;
  auto put = [&](u32 to, auto value) { store_shared(pipeline.data() + to, value); };
  if (Panel::RAW || turn >= units) pipeline.wait_until_empty();  // a warp with no unit must not arrive a phase early
#pragma unroll 1
  for (; turn < units; turn += GATHERERS) {
    Unit<Panel> unit(window, turn);
    if constexpr (Panel::RAW) unit.copy(panel, pipeline.data());
    else {
      unit.load(panel);
      pipeline.wait_until_empty();
      unit.store(panel, put);
    }
  }
  turn -= units;
  if (has_first) store_table(panel, k_tile, put);
  if constexpr (Panel::RAW) cp_async_hold(pipeline.full());
  if constexpr (Panel::IS_B) fence_async_proxy();  // wgmma reads what these stores wrote
  arrive_as_warp(pipeline.full()), pipeline.advance();
}

inline void gather(const Arguments& args, Pipelines pipelines, u32 turn) {
  auto a = pipelines.a();
  auto b = pipelines.b();
  for_each_stage(args, [&](Coord tile, Index k_tile) {
    if constexpr (!STAGED_A) gather_stage(PanelA{args}, tile.batch, tile.row, k_tile, a, turn);
  }, [&](Coord tile, Index k_tile) {
    if constexpr (!STAGED_B) gather_stage(PanelB{args}, tile.batch, tile.column, k_tile, b, turn);
  });
  cp_async_commit(), cp_async_wait<0>();
}

template <int STAGES, int BYTES>
inline void copy_stage(const char* from, Pipeline<STAGES, BYTES>& pipeline) {
  pipeline.wait_until_empty();
//% if wgmma
  arrive_expect_tx(pipeline.full(), BYTES);
  bulk_load(pipeline.data(), from, BYTES, pipeline.full());
//% else
#pragma unroll 4
  for (u32 at = 16 * lane(); at < BYTES; at += 512) cp_async<16>(pipeline.data() + at, from + at, true, true);
  cp_async_hold(pipeline.full());
  arrive_as_warp(pipeline.full());
//% endif
  pipeline.advance();
}

inline void copy(const Arguments& args, Pipelines pipelines) {
  auto a = pipelines.a();
  auto b = pipelines.b();
  for_each_stage(args,
//% for role, first in (("a", "row"), ("b", "column"))
    [&](Coord tile, Index k_tile) {
//% if role in mainloop.copied
      copy_stage(Records${ role | upper }{args}.at(tile.batch, tile.${ first }, k_tile), ${ role });
//% endif
    }${ ");" if loop.last else "," }
//% endfor
}
//% if mainloop.store_warps

inline void store_half(const Arguments& args, Subtiles subtiles, u32 half) {
  if constexpr (WHOLE_TILES) {
    StoreWarp warp(args, subtiles);
    for_each_result(args, [&](const WorkTile& work, Coord tile) {
      if (!work.partial) warp.serve({tile.batch, tile.row + half * TILE_M / 2, tile.column});
    });
    warp.finish();
  }
}
//% endif
