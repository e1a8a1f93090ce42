//% import "common/walk.j2" as walk with context
// A consumer warp: the mainloop and the epilogue for its rows of each tile.
struct Consumer {
  const Arguments& args;
  const Pipelines pipelines;
  const u32 warp;
  Pipelines::A a = pipelines.a();
  Pipelines::B b = pipelines.b();
//% if mainloop.store_warps
  SubtileFiller<!SPLIT> filler{pipelines.subtiles(warp / 4)};  // FP16x3 has no registers to spare
//% endif
  const u32 first_row = STORE_WARPS ? warp / 4 * TILE_M / 2 + warp % 4 * 16 : warp * TILE_M / CONSUMERS;

  // Where the warp's own results start. It is for code that seldom runs, so nothing is worked out ahead.
  Coord corner_of(Coord tile) const { return {tile.batch, opaque(tile.row + first_row), opaque(tile.column)}; }

//% if mainloop.stationary
  // The consumers make those of a stationary B once, as a pre-pass would, while the first A arrives.
  void make_stages_of_b() const {
#pragma unroll 1
    for (Index index = warp; index < ${ stages.b } * RecordsB::UNITS; index += CONSUMERS) {
      const RecordUnit<PanelB, RecordsB> unit{{args}, {args}, index};
      unit.make([&](u32 to, auto value) { store_shared(b.data() + unit.record() * RecordsB::BYTES + to, value); });
    }
    fence_async_proxy();  // wgmma reads what these stores wrote
    arrive_as_warp(b.full()), b.wait_until_full();
  }

  void seek_b(Coord tile, const Step& step) { b.stage = RecordsB{args}.index(tile.batch, tile.column, step.k_tile); }
//% else
  void seek_b(Coord, const Step&) {}
//% endif

  // Adds the products of the work's k-tiles to accumulators that have so many `earlier` ones.
  void accumulate(const WorkTile& work, Coord tile, Accumulators& acc, [[maybe_unused]] Index earlier = 0) {
    Step step(args, work);
    if (!step) return;
    RowLoader loader(args, tile.row, first_row);
//% if mainloop.is_split
    const u32 whole_rows = whole_rows_of(tile);
//% endif
    a.wait_until_full();
    RowLoader::Found found = loader.find(a.data(), step.use);
    Operands operands = loader.load(found, step.k_tile);
    seek_b(tile, step);
    Columns columns(b.data());
    if constexpr (!STATIONARY_B) b.wait_until_full();

    // All that the next k-tile needs is found while the MMAs run, as each instruction after them delays the
    // next ones. A bulk copy does not wait for loads in flight, so a stage is released only once those from
    // it have been used.
#pragma unroll 1
    while (true) {
      [[maybe_unused]] const Index k_tile = step.k_tile;
      [[maybe_unused]] const u32 spent_a = a.empty(), spent_b = b.empty(), stage_b = b.data();
      bool leaves_a, has_a, has_b;
//% if mainloop.is_split
      Guard<Accumulators> guard(operands.scales);
//% endif
      Accumulators fresh, &run = SPLIT ? fresh : acc;
      start_products(operands, columns, run, [&] {
        step.advance();
        leaves_a = step.has_new_a | !step;
        a.advance_if(leaves_a), STATIONARY_B ? seek_b(tile, step) : b.advance();
        has_a = a.is_full(), has_b = STATIONARY_B || b.is_full();
        if constexpr (!STAGED_A) arrive_as_warp(spent_a, leaves_a);
//% if mainloop.is_split
        guard.load_columns(stage_b + PanelB::TAIL);
//% endif
        if constexpr (!RowLoader::FINDS_BY_LOADS) found = loader.find(a.data(), step.use);
      });
//% if mainloop.is_split
      const bool is_marked = guard.is_marked();
//% endif
      if (bool(step) & !has_a) a.wait_until_full();
      if constexpr (RowLoader::FINDS_BY_LOADS) found = find(loader, step, found);
      finish_products(run);
//% if mainloop.is_split
      if (is_marked && !guard.is_plainly_safe(run, whole_rows)) {
        const Coord own = corner_of(tile);
        check(guard.without(RowLoader::HAS_TABLE ? operands.zero_rows() : 0), own, earlier + work.k_tiles_before(k_tile), k_tile, acc, run);
        // The check needs all the registers. What is made anew after it cannot be spilt across the whole loop.
        loader = RowLoader(args, own.row - first_row, first_row), found = find(loader, step, {});
      }
      auto promote = [&] { guard.promote(acc, run); };
//% else
      auto promote = [] {};
//% endif
      if constexpr (!STATIONARY_B) arrive_as_warp(spent_b);
      if constexpr (STAGED_A) arrive_as_warp(spent_a, leaves_a);
      if (!step) return promote();
      columns = Columns(b.data());
      if constexpr (PanelA::RAW) promote();  // the split needs the run's registers
      operands = loader.load(found, step.k_tile);
      if (!has_b) b.wait_until_full();  // here it keeps the compiler from putting those loads last
      if constexpr (!PanelA::RAW) promote();
    }
  }

  // Before a tile's mainloop. Store warps see to this themselves.
  void prefetch([[maybe_unused]] const WorkTile& work, [[maybe_unused]] Coord tile) const {
    constexpr int HEIGHT = 16 * Accumulators::BLOCKS, WIDTH = Accumulators::WIDTH;
    if constexpr (WHOLE_TILES && !STORE_WARPS) if (!work.partial)
      Output{args}.prefetch_operands<TRANSPOSED ? WIDTH : HEIGHT, TRANSPOSED ? HEIGHT : WIDTH>(oriented({tile.batch, tile.row + first_row, tile.column}), lane(), 32);
  }

  void store(const WorkTile& work, Coord tile, Accumulators& acc) {
    if constexpr (SPLIT_K) if (work.partial) return acc.store_partial(Schedule{args}, work.partial_index, first_row, 0);
//% if mainloop.store_warps
    if constexpr (WHOLE_TILES) filler.fill(args, {tile.batch, tile.row + first_row - warp % 4 * 16, tile.column}, acc);
//% else
    const Subtile own{pipelines.subtiles(warp / 4).data() + warp % 4 * Subtile::BYTES};
    if constexpr (WHOLE_TILES) FragmentEpilogue<Accumulators>(Output{args}, {tile.batch, tile.row + first_row, tile.column}).store(own, acc);
//% endif
  }

  // A table's `old` addresses keep their registers, as the next writes to those would wait for the loads that name them.
  // mma.sync has none to spare.
  RowLoader::Found find(const RowLoader& loader, const Step& step, RowLoader::Found old) const {
    return step ? loader.find(a.data(), step.use) : RowLoader::HAS_TABLE && ${ wgmma } ? old : RowLoader::Found{};
  }
//% if mainloop.is_split

${ walk.function("pixel_of_column", pixel_of_column) }

  // A bit for each of the lane's rows whose results are all stored.
  u32 whole_rows_of(Coord tile) const {
    const Output output{args};
    u32 rows = 0;
#pragma unroll
    for (int i = 0; i < Accumulators::ROWS; ++i) {
      auto is_stored = [&](Index column) { return output.inside(output.place(oriented({tile.batch, tile.row + first_row + Accumulators::row(i), column}))); };
      rows |= u32(is_stored(0) & is_stored(${ loosened(mainloop.contraction.n) } - 1)) << i;
    }
    return rows;
  }

  // A row may hold several pixels, which the promise keeps apart, so each that has a result in doubt is
  // weighed alone. Results that are not stored do not count.
  bool holds(const Guard<Accumulators>& guard, Coord corner, Index earlier, Accumulators& acc, Accumulators& run) const {
    const Output output{args};
    auto holds_for = [&](u32 pixel) {
      return guard.holds(acc, run, earlier, [&](int i, int j) {
        const Coord element{corner.batch, corner.row + Accumulators::row(i), corner.column + Accumulators::column(j)};
        return output.inside(output.place(oriented(element))) & (pixel_of_column(element.column)[0] == pixel);
      });
    };
//% if pixel_of_column.legs
    u64 in_doubt = guard.columns_in_doubt(run);
    auto pixel_of = [&](int j) -> u32 { return pixel_of_column(corner.column + Accumulators::column(j))[0]; };
#pragma unroll 1
    while (__any_sync(~0u, in_doubt != 0)) {
      const u32 pixel = __reduce_min_sync(~0u, in_doubt ? pixel_of(__ffsll(in_doubt) - 1) : ~0u);
      if (!holds_for(pixel)) return false;
      for (u64 left = in_doubt; left; left &= left - 1) in_doubt ^= pixel_of(__ffsll(left) - 1) == pixel ? left & -left : 0;
    }
    return true;
//% else
    return holds_for(0);
//% endif
  }

  // Falls back if the guard fails, unless the results are all NaN already.
  void check(const Guard<Accumulators>& guard, Coord corner, Index earlier, Index k_tile, Accumulators& acc, Accumulators& run) const {
    if (holds(guard, corner, earlier, acc, run)) return;
    bool is_lost = true;
    Accumulators::for_each([&](int i, int j) { is_lost &= acc(i, j) != acc(i, j); });
    if (__all_sync(~0u, is_lost)) return;
    fall_back(args, corner, k_tile * DEPTH, (k_tile + 1) * DEPTH, run);
    guard.add_plain(acc, run);
  }
//% endif
};
