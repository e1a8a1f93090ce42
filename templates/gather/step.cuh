//% import "common/walk.j2" as walk with context
// Goes through the k-tiles of a work tile.
struct Step {
  const Arguments& args;
  const Index end;
  Index k_tile;
  u32 use = k_tile % PanelA::USES;  // of the stage of A
  bool has_new_a = true;

  explicit operator bool() const { return k_tile < end; }
//% if skips.bounds or live_taps

  // It skips the taps that the tile's phase of a strided dgrad lacks, and those that meet only padding.
  // The others have a bit in `live`.
  static constexpr u32 TAPS = ${ mainloop.arrangement.taps };
  u32 live, tap = k_tile % TAPS;
${ walk.function("batch", skips.batch) }
${ walk.function("along_k", skips.along_k) }

  Step(const Arguments& args, const WorkTile& work) : args(args), end(work.end_k_tile), k_tile(work.first_k_tile) {
    live = 0;
#pragma unroll
    for (u32 each = 0; each < TAPS; ++each)
      if (const auto at = batch(work.tile.batch) + along_k(each * DEPTH); ${ walk.inside(skips.bounds) }) live |= 1u << each;
//% if live_taps
    const LiveTaps outermost(args, oriented(work.tile).row);
    const u32 within = TAPS / outermost.taps;
    live &= (u64(1) << outermost.end * within) - (u64(1) << outermost.first * within);
//% endif
    if (live) move(0);
    else k_tile = end;
  }

  void advance() { has_new_a = false, move(1); }

 private:
  void move(u32 at_least) {
//% set is_long = mainloop.arrangement.taps > 16
    const auto two_rounds = live | ${ "u64" if is_long else "u32" }(live) << TAPS;
    const u32 count = at_least + __ffs${ "ll" * is_long }(two_rounds >> tap + at_least) - 1;
    k_tile += count, has_new_a |= use + count >= PanelA::USES;
    tap += count - (tap + count < TAPS ? 0 : TAPS), use = tap % PanelA::USES;
  }
//% else
  const WorkTile& work;
  Step(const Arguments& args, const WorkTile& work) : args(args), end(work.end_k_tile), k_tile(work.first_k_tile), work(work) {}
  void advance() { k_tile = work.after(k_tile), has_new_a = ++use == PanelA::USES, use = has_new_a ? 0 : use; }
//% endif
};
