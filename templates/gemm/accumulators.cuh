// A thread's accumulators, in the layout of mma.sync and wgmma. Its warp has BLOCKS blocks of 16 in
// M, PITCH apart, by WIDTH in N. Of each 8 by 8, a lane has one pair of neighbours along N.
//
// A row here is an M of the MMA, and a column an N. If TRANSPOSED, the scheduler and the output have
// them the other way round, so that their N is contiguous in memory. `oriented` converts both ways.
constexpr bool TRANSPOSED = ${ transposed };

inline Coord oriented(Coord tile) { return TRANSPOSED ? Coord{tile.batch, tile.column, tile.row} : tile; }

template <int BLOCKS_, int PITCH_, int WIDTH_, class Accumulator = float>
struct Fragments {
  static constexpr int BLOCKS = BLOCKS_, PITCH = PITCH_, WIDTH = WIDTH_;
  static constexpr int ROWS = 2 * BLOCKS, COLUMNS = WIDTH / 4;  // that one thread holds
  Accumulator blocks[BLOCKS][WIDTH / 2];

  // Where a thread's accumulator (i, j) lies, from the corner of the warp's.
  static int row(int i) { return i / 2 * PITCH + i % 2 * 8 + lane() / 4; }
  static int column(int j) { return lane() % 4 * 2 + past_first(j); }
  static constexpr int past_first(int j) { return j / 2 * 8 + j % 2; }

  Accumulator& operator()(int i, int j) { return blocks[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; }

  template <class Visit>
  static void for_each(Visit visit) {
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j)
#pragma unroll
      for (int i = 0; i < ROWS; ++i) visit(i, j);
  }

  // Stores the accumulators of a split-K work tile, given where in its tile the warp starts.
  void store_partial(const Schedule& schedule, Index partial_index, int first_row, int first_column) {
    for_each([&](int i, int j) {
      const int m = first_row + row(i), n = first_column + column(j);
      if (TRANSPOSED) schedule.store_partial(partial_index, n, m, Pack<Accumulator, 1>{(*this)(i, j)});
      else if (j % 2) schedule.store_partial(partial_index, m, n - 1, Pack<Accumulator, 2>{(*this)(i, j - 1), (*this)(i, j)});
    });
  }
};
