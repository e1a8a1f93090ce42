// A thread's sums as the tensor cores deal them out. Its warp has BLOCKS blocks of 16 rows, PITCH
// rows apart, by WIDTH columns. Of each 8 rows by 8 columns, a lane has one pair of neighbours.
//
// Rows here are those of the operand A. The schedule and the output call them columns if TRANSPOSED.
constexpr bool TRANSPOSED = ${ transposed };

inline Coord turned(Coord tile) { return TRANSPOSED ? Coord{tile.batch, tile.column, tile.row} : tile; }
inline u32 lane() { return threadIdx.x % 32; }

template <int BLOCKS_, int PITCH_, int WIDTH_>
struct Fragments {
  static constexpr int BLOCKS = BLOCKS_, PITCH = PITCH_, WIDTH = WIDTH_;
  static constexpr int ROWS = 2 * BLOCKS, COLUMNS = WIDTH / 4;  // of one thread
  float blocks[BLOCKS][WIDTH / 2];

  // Counted from the warp's first.
  static int row(int i) { return i / 2 * PITCH + i % 2 * 8 + lane() / 4; }
  static int column(int j) { return lane() % 4 * 2 + past_first(j); }
  static constexpr int past_first(int j) { return j / 2 * 8 + j % 2; }

  float& operator()(int i, int j) { return blocks[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; }

  template <class Visit>
  static void for_each(Visit visit) {
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j)
#pragma unroll
      for (int i = 0; i < ROWS; ++i) visit(i, j);
  }

  // Keeps the sums of a partial piece, given where in its tile the warp starts.
  void store_partial(const Schedule& schedule, Index slot, int first_row, int first_column) {
    for_each([&](int i, int j) {
      const int down = first_row + row(i), across = first_column + column(j);
      if (TRANSPOSED) schedule.keep(slot, across, down, Pack<float, 1>{(*this)(i, j)});
      else if (j % 2) schedule.keep(slot, down, across - 1, Pack<float, 2>{(*this)(i, j - 1), (*this)(i, j)});
    });
  }
};
