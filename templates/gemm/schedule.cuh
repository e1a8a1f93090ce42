// Which sums a piece of work covers. The first pieces are whole tiles. The tiles left over, too few
// to fill the GPU, are each cut along the depth into SPLITS pieces, which `finish` adds up.
// If they are JOINED, all tiles are cut, and the pieces of one are a cluster (see join.cuh).
constexpr bool SPLIT = ${ schedule.may_split }, JOINED = ${ schedule.joined };

struct Tile {
  Index batch, row, column;  // of its first element
};

struct Piece {
  Tile tile;
  Index first_step, end_step;
  bool partial;
  Index slot;  // of a partial piece, in the workspace
};

struct Schedule {
  const Arguments& args;
  int tile_rows() const { return ${ schedule.tile_rows }; }
  int tile_columns() const { return ${ schedule.tile_columns }; }
  Index pieces() const { return ${ schedule.pieces }; }
  Index whole_tiles() const { return ${ schedule.whole_tiles }; }
  Index splits() const { return ${ schedule.splits }; }

  // Tiles go down a band, then across it.
  Tile tile(Index index) const {
    constexpr Index BAND = ${ schedule.band };
    const Index down = ${ schedule.tiles_down }, across = ${ schedule.tiles_across };
    const Index within = take(index, down * across);
    const Index top = within / (BAND * across) * BAND;
    Index rest = within - top * across;
    const Index row = top + (top + BAND <= down ? take(rest, BAND) : take(rest, down % BAND + (down % BAND == 0)));
    return {index, row * tile_rows(), rest * tile_columns()};
  }

  Piece piece(Index index) const {
    const Index steps = ${ schedule.steps };
    if (!SPLIT || index < whole_tiles()) return {tile(index), 0, steps, false, 0};
    const Index slot = index - whole_tiles(), share = ${ schedule.split_steps };
    const Index left_over = ${ schedule.split_tiles + (not schedule.split_tiles) };
    const Index first = (JOINED ? slot % splits() : slot / left_over) * share;
    return {tile(JOINED ? slot / splits() : whole_tiles() + slot % left_over), first, least(first + share, steps), true, slot};
  }

  // Keeps sums of a partial piece, from a row and column of its tile on.
  template <class Sum, int COUNT>
  void keep(Index slot, int row, int column, const Pack<Sum, COUNT>& sums) const {
    if constexpr (JOINED) store_shared(joined<Sum>(row, column), sums);
    else store_global(partial<Sum>(slot, row, column), sums);
  }

  template <class Sum>
  u32 joined(int row, int column) const { return shared_base() + (row * tile_columns() + column) * sizeof(Sum) + 16 * row; }

  template <class Sum>
  Sum* partial(Index slot, int row, int column) const {
//% if schedule.arrays
    return static_cast<Sum*>(args.partials) + (u64(slot) * tile_rows() + row) * tile_columns() + column;
//% else
    return nullptr;
//% endif
  }
};
