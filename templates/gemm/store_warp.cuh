// A warpgroup hands its results to a store warp through a pipeline of epilogue subtiles, so that they
// leave during the next tile's MMAs. `corner` is the element that the warpgroup's accumulators start at.
using Subtile = EpilogueSubtile<64>;
using Subtiles = Pipeline<${ stages.subtiles }, Subtile::BYTES>;

// Calls visit(block, first column) for each subtile of a warpgroup.
template <class Visit>
inline void for_each_subtile(Visit visit) {
  constexpr int SUBTILES_N = ceil_div(Accumulators::WIDTH, Subtile::COLUMNS);
  unrolled<Accumulators::BLOCKS * SUBTILES_N>([&](auto subtile) { visit(subtile / SUBTILES_N, Constant<subtile % SUBTILES_N * Subtile::COLUMNS>{}); });
}

inline void fill_subtiles(const Output& output, Coord corner, Accumulators& acc, Subtiles& subtiles) {
  const int row = threadIdx.x / 32 % 4 * 16;
  for_each_subtile([&](int block, auto column) {
    subtiles.wait_until_empty();
    Subtile{subtiles.data()}.fill<column>(output, {corner.batch, corner.row + row, corner.column}, acc, block, row);
    arrive_as_warp(subtiles.full());
    subtiles.advance();
  });
}

inline void drain_subtiles(const Output& output, Coord corner, Subtiles& subtiles) {
  for_each_subtile([&](int block, auto column) {
    subtiles.wait_until_full();
    Subtile{subtiles.data()}.drain<least(Subtile::COLUMNS, Accumulators::WIDTH - column)>(output, {corner.batch, corner.row + 64 * block, corner.column + column});
    arrive_as_warp(subtiles.empty());
    subtiles.advance();
  });
}
