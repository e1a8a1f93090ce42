// The tile scheduler: which output tile, and which k-tiles of it, a work tile covers. The first work
// tiles are whole. The tiles left over, too few to fill the GPU, each have splits() work tiles along K,
// which split_k_reduce.cu adds up. With CLUSTER_REDUCTION, all tiles are split, and the splits of
// one are a cluster (see cluster_reduce.cuh). A split has one stretch of K, or else takes turns with the others.
// Under stream-K, the first long_blocks() each take one long split, and the others several short ones.
constexpr bool WHOLE_TILES = ${ schedule.may_keep_whole }, SPLIT_K = ${ schedule.may_split }, CLUSTER_REDUCTION = ${ schedule.cluster_reduction };
constexpr Index TURN = ${ schedule.turn or 1 };

struct Coord {
  Index batch, row, column;  // a row is an M, and a column an N; a tile goes by its first element
};

struct WorkTile {
  Coord tile;
  Index first_k_tile, end_k_tile;
  bool partial;  // whether it is one split of several
  Index partial_index;  // where a split's accumulators go in the workspace
  Index jump;  // if the splits take turns at TURN k-tiles each, those that the others take in between

  Index after(Index k_tile) const { return k_tile + 1 + ((k_tile + 1) % TURN ? 0 : jump); }
  Index k_tiles_before(Index k_tile) const { return k_tile - first_k_tile - (k_tile - first_k_tile) / (TURN + jump) * jump; }
};

struct Schedule {
  const Arguments& args;
  int tile_m() const { return ${ schedule.tile_m }; }
  int tile_n() const { return ${ schedule.tile_n }; }
  Index whole_tiles() const { return ${ loosened(schedule.whole_tiles) }; }
  Index splits() const { return ${ loosened(schedule.splits) }; }

  // Rasterization: tiles go along M within a group of GROUP_M, then along N.
  Coord tile(Index index) const {
    constexpr Index GROUP_M = ${ schedule.group_m };
//% set tiles_m, tiles_n = loosened(schedule.tiles_m), loosened(schedule.tiles_n)
//% if schedule.phases > 1
    // The phases of a strided dgrad share their input and the sectors of their output, so one block takes them in a row.
    // They differ in length, so the last round goes phase by phase too, or some blocks would get all the long ones.
    constexpr Index WAVE = ${ schedule.wave }, PHASES = ${ schedule.phases };
    const Index all = ${ schedule.tiles } / PHASES, first = index / (WAVE * PHASES) * WAVE;  // tiles of each phase
    Index phase = index - first * PHASES;
    index = first + (first + WAVE <= all ? take(phase, WAVE) : take(phase, all % WAVE + (all % WAVE == 0)));
    Index top = take(index, ${ divisor(tiles_m * tiles_n) });
    index = index * PHASES + phase;
//% else
    Index top = take(index, ${ divisor(tiles_m * tiles_n) });
//% endif
    Index rest = take(top, ${ divisor(schedule.group_m * tiles_n) });
    top *= GROUP_M;
    const Index row = top + (top + GROUP_M <= ${ tiles_m } ? take(rest, GROUP_M) : take(rest, ${ divisor((tiles_m - 1) % schedule.group_m + 1) }));
    return {index, row * tile_m(), rest * tile_n()};
  }

//% if launch.work
//% set spacing = schedule.spacing
  Index long_blocks() const { return ${ loosened(schedule.long_blocks) if schedule.may_split else 0 }; }
  Index end_of(Index block) const { return block < long_blocks() ? whole_tiles() + long_blocks() : ${ loosened(schedule.end_of_work) }; }  // of its work tiles, a wave apart

  WorkTile work_tile(Index index) const {
    const Index k_tiles = ${ loosened(schedule.k_tiles) };
    if (!SPLIT_K || (WHOLE_TILES && index < whole_tiles())) return {tile(index), 0, k_tiles, false, 0, 0};
    const Index partial_index = index - whole_tiles() - (index - whole_tiles()) / ${ schedule.wave } * long_blocks();
    Index outer = partial_index;
    const Index inner = take(outer, ${ divisor(loosened(schedule.splits if schedule.cluster_reduction else schedule.split_tiles + (not schedule.split_tiles))) });
    const Index split = CLUSTER_REDUCTION ? inner : outer, apart = ${ loosened(spacing.apart) };
    const Index long_splits = ${ loosened(spacing.long_splits) }, short_length = ${ loosened(spacing.short) };
    const bool is_short = short_length && split >= long_splits;
    const Index first = is_short ? long_splits * apart + (split - long_splits) * short_length : split * apart;
    const Index end = least<Index>(first + (is_short ? short_length : ${ loosened(spacing.span) }), k_tiles);
    return {tile(whole_tiles() + (CLUSTER_REDUCTION ? outer : inner)), first, end, true, partial_index, Index(${ spacing.jump })};
  }
//% endif

//% if schedule.members > 1
  // A tile has results for MEMBERS neighbours in the batch, where the last comes before the first. Each has partials of its own.
  static constexpr Index MEMBERS = ${ schedule.members };
  bool has_member(Coord tile, Index i) const { return tile.batch * MEMBERS + i < ${ schedule.batch }; }
  Coord member(Coord tile, Index i) const { return {(tile.batch + i ? tile.batch * MEMBERS + i : ${ schedule.batch }) - 1, tile.row, tile.column}; }
//% else
  static constexpr Index MEMBERS = 1;
  bool has_member(Coord, Index) const { return true; }
  Coord member(Coord tile, Index) const { return tile; }
//% endif

  // Stores some accumulators of a split, from a row and column of its tile on.
  template <class Accumulator, int COUNT>
  void store_partial(Index partial_index, int row, int column, const Pack<Accumulator, COUNT>& acc) const {
    if constexpr (CLUSTER_REDUCTION) store_shared(in_shared<Accumulator>(row, column), acc);
    else store_global(partial<Accumulator>(partial_index, row, column), acc);
  }

  template <class Accumulator>
  u32 in_shared(int row, int column) const { return shared_base() + (row * tile_n() + column) * sizeof(Accumulator) + 16 * row; }

  template <class Accumulator>
  Accumulator* partial(Index partial_index, int row, int column) const {
//% if schedule.arrays
    return static_cast<Accumulator*>(args.partials) + (u64(partial_index) * tile_m() + row) * tile_n() + column;
//% else
    return nullptr;
//% endif
  }
};
