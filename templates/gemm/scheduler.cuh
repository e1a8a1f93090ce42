// Which sums a piece of work covers. The first pieces are whole tiles. The tiles left over, too few
// to fill the GPU, are each cut along the depth into SPLITS pieces, which `finish` adds up.
// If they are CLUSTER_REDUCTION, all tiles are cut, and the pieces of one are a cluster (see cluster_reduce.cuh).
constexpr bool SPLIT_K = ${ schedule.may_split }, CLUSTER_REDUCTION = ${ schedule.cluster_reduction };

struct Coord {
  Index batch, row, column;  // of its first element
};

struct WorkTile {
  Coord tile;
  Index first_k_tile, end_k_tile;
  bool partial;
  Index slot;  // of a partial piece, in the workspace
};

struct Schedule {
  const Arguments& args;
  int tile_m() const { return ${ schedule.tile_m }; }
  int tile_n() const { return ${ schedule.tile_n }; }
  Index work_tiles() const { return ${ schedule.work_tiles }; }
  Index whole_tiles() const { return ${ schedule.whole_tiles }; }
  Index splits() const { return ${ schedule.splits }; }

  // Tiles go down a band, then across it.
  Coord tile(Index index) const {
    constexpr Index GROUP_M = ${ schedule.group_m };
    const Index down = ${ schedule.tiles_m }, across = ${ schedule.tiles_n };
    const Index within = take(index, down * across);
    const Index top = within / (GROUP_M * across) * GROUP_M;
    Index rest = within - top * across;
    const Index row = top + (top + GROUP_M <= down ? take(rest, GROUP_M) : take(rest, down % GROUP_M + (down % GROUP_M == 0)));
    return {index, row * tile_m(), rest * tile_n()};
  }

  WorkTile work_tile(Index index) const {
    const Index k_tiles = ${ schedule.k_tiles };
    if (!SPLIT_K || index < whole_tiles()) return {tile(index), 0, k_tiles, false, 0};
    const Index slot = index - whole_tiles(), share = ${ schedule.k_tiles_per_split };
    const Index left_over = ${ schedule.split_tiles + (not schedule.split_tiles) };
    const Index first = (CLUSTER_REDUCTION ? slot % splits() : slot / left_over) * share;
    return {tile(CLUSTER_REDUCTION ? slot / splits() : whole_tiles() + slot % left_over), first, least(first + share, k_tiles), true, slot};
  }

  // Keeps sums of a partial piece, from a row and column of its tile on.
  template <class Accumulator, int COUNT>
  void keep(Index slot, int row, int column, const Pack<Accumulator, COUNT>& acc) const {
    if constexpr (CLUSTER_REDUCTION) store_shared(in_shared<Accumulator>(row, column), acc);
    else store_global(partial<Accumulator>(slot, row, column), acc);
  }

  template <class Accumulator>
  u32 in_shared(int row, int column) const { return shared_base() + (row * tile_n() + column) * sizeof(Accumulator) + 16 * row; }

  template <class Accumulator>
  Accumulator* partial(Index slot, int row, int column) const {
//% if schedule.arrays
    return static_cast<Accumulator*>(args.partials) + (u64(slot) * tile_m() + row) * tile_n() + column;
//% else
    return nullptr;
//% endif
  }
};
