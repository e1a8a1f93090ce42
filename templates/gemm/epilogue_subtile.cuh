// An epilogue subtile: ROWS of M by 128 bytes of N, in shared memory. Accumulator fragments go in,
// and whole lines of the output come out. A line's 16-byte chunks are swizzled, so that neither
// direction has bank conflicts.
template <int ROWS>
struct EpilogueSubtile {
  using Element = Output::Element;
  static constexpr int COLUMNS = 128 / sizeof(Element), BYTES = ROWS * 128;
  static constexpr int LINES = TRANSPOSED ? COLUMNS : ROWS, LENGTH = TRANSPOSED ? ROWS : COLUMNS;
  static constexpr bool MATRIX_STORES = ${ matrix_stores and output.dtype.is_half };

  u32 base;

  // A warp applies the epilogue to one block of its accumulators, from column FIRST on, and puts it at `row`.
  // `corner` is the element of the output that the warp's accumulators start at.
  template <int FIRST, class Accumulators>
  void fill(const Output& output, Coord corner, Accumulators& acc, int block, int row) const {
    const u32 origin = opaque(base + first_of_lane(row));
#pragma unroll
    for (int column = 0; column < least(COLUMNS, Accumulators::WIDTH - FIRST); column += 16) {
      float square[8];
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int i = 2 * block + k / 2 % 2, j = (FIRST + column) / 4 + k / 4 * 2 + k % 2;
        Output::At at{};
        if constexpr (Output::HAS_OPERANDS) at = output.nearest(oriented({corner.batch, corner.row + Accumulators::row(i), corner.column + Accumulators::column(j)}));
        square[k] = output.epilogue(at, acc(i, j));
      }
      put(origin, column, square);
    }
  }

  // A warp stores the subtile's first WIDTH columns, which start at the element `corner`.
  template <int WIDTH>
  void drain(const Output& output, Coord corner) const {
    constexpr int USED_LINES = TRANSPOSED ? WIDTH : ROWS, USED_LENGTH = TRANSPOSED ? ROWS : WIDTH;
    if constexpr (${ output.is_interleaved }) drain_by_rows<USED_LINES, USED_LENGTH>(output, oriented(corner));
    else drain_by_lines<USED_LINES, USED_LENGTH>(output, oriented(corner));
  }

  // A warp stores all its accumulators through a subtile of its own.
  template <class Accumulators>
  void store(const Output& output, Coord corner, Accumulators& acc) const {
    unrolled<ceil_div(Accumulators::WIDTH, COLUMNS)>([&](auto index) {
      constexpr int FIRST = index * COLUMNS;
#pragma unroll
      for (int top = 0; top < 16 * Accumulators::BLOCKS; top += ROWS) {
#pragma unroll
        for (int row = 0; row < ROWS; row += 16) fill<FIRST>(output, corner, acc, (top + row) / 16, row);
        __syncwarp();  // all lanes have written the subtile
        drain<least(COLUMNS, Accumulators::WIDTH - FIRST)>(output, {corner.batch, corner.row + top, corner.column + FIRST});
        __syncwarp();  // all lanes have read it, so the next may overwrite it
      }
    });
  }

 private:
  // In a drain, the lanes lie DOWN lines by ACROSS vectors, and each has BATCH loads in flight.
  static constexpr int VECTOR = ${ output.longest_vector }, ACROSS = least(LENGTH / VECTOR, 32), DOWN = 32 / ACROSS;
  static constexpr int BATCH = least(16 / ceil_div<int>(VECTOR * sizeof(Element), 4), LINES / DOWN);
  static constexpr u32 LINE_BYTES = LENGTH * sizeof(Element);
  static_assert((LINE_BYTES & LINE_BYTES - 1) == 0, "the swizzle needs a power of two");

  static constexpr u32 swizzled(u32 line, u32 place) { return place * u32(sizeof(Element)) ^ line % 8 * 16 % LINE_BYTES; }
  static constexpr u32 offset(u32 line, u32 place) { return line * LINE_BYTES + swizzled(line, place); }

  // Moves a swizzled address. The move must have no bit in common with the address's line and place.
  static u32 moved(u32 address, u32 lines, u32 places) { return (address ^ swizzled(lines, places)) + lines * LINE_BYTES; }

  static u32 first_of_lane(u32 row) {
    if constexpr (MATRIX_STORES) {
      const u32 down = row + lane() / 8 % 2 * 8, across = lane() / 16 * 8;
      return TRANSPOSED ? offset(across + lane() % 8, down) : offset(down + lane() % 8, across);
    }
    return TRANSPOSED ? offset(lane() % 4 * 2, row + lane() / 4) : offset(row + lane() / 4, lane() % 4 * 2);
  }

  // Stores 16 rows by 16 columns: four pairs of each lane.
  template <class T = Element>
  static void put(u32 origin, int column, const float (&square)[8]) {
    auto at = [&](int down, int across) { return TRANSPOSED ? moved(origin, across, down) : moved(origin, down, across); };
    if constexpr (MATRIX_STORES) {
      Pack<u32, 4> pairs;
#pragma unroll
      for (int m = 0; m < 4; ++m) pairs[m] = narrow_pair(T{}, square[2 * m], square[2 * m + 1]);
      stmatrix<TRANSPOSED>(at(0, column), pairs);
    } else {
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        const int down = m % 2 * 8, across = column + m / 2 * 8;
        const Pack<T, 2> pair{narrow<T>(square[2 * m]), narrow<T>(square[2 * m + 1])};
        if constexpr (TRANSPOSED) store_shared(at(down, across), pair[0]), store_shared(at(down, across + 1), pair[1]);
        else store_shared(at(down, across), pair);
      }
    }
  }

  template <int USED_LINES, int USED_LENGTH>
  void drain_by_lines(const Output& output, Coord first) const {
    const Index end = least<Index>(first.row + USED_LINES, output.rows());
#pragma unroll 1
    for (int place = lane() % ACROSS * VECTOR; place < USED_LENGTH; place += ACROSS * VECTOR) {
      const auto across = output.batch(first.batch) + output.column(first.column + place);
      if (first.column + place >= output.columns()) break;
#pragma unroll 1
      for (int line = lane() / ACROSS; line < USED_LINES; line += BATCH * DOWN)
        store_batch(output, base + offset(line, place), across, first.row + line, end);
    }
  }

  // Where the next row goes on from a few columns, each lane takes rows of its own.
  template <int USED_LINES, int USED_LENGTH>
  void drain_by_rows(const Output& output, Coord first) const {
    constexpr int SPAN = least(least<int>(64 / sizeof(Element), 8 * VECTOR), USED_LENGTH & -USED_LENGTH);  // the columns in flight
#pragma unroll 1
    for (int line = lane(); line < USED_LINES && first.row + line < output.rows(); line += 32) {
      const auto row = output.batch(first.batch) + output.row(first.row + line);
#pragma unroll 1
      for (int left = 0; left < USED_LENGTH; left += SPAN) {
        Pack<Element, VECTOR> values[SPAN / VECTOR];
#pragma unroll
        for (int i = 0; i < SPAN; i += VECTOR) values[i / VECTOR] = load_shared<Pack<Element, VECTOR>>(base + offset(line, left + i));
#pragma unroll
        for (int i = 0; i < SPAN; i += VECTOR)
          if (const auto at = row + output.column(first.column + left + i); (first.column + left + i < output.columns()) & output.inside(at))
            store_global(output.address(at), values[i / VECTOR]);
      }
    }
  }

  // Stores a vector of every DOWNth row from `row` on, short of `end`.
  static void store_batch(const Output& output, u32 from, Output::At across, Index row, Index end) {
    constexpr bool EVENLY_SPACED = ${ output.row.legs | length < 2 };
    Pack<Element, VECTOR> values[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) values[i] = load_shared<Pack<Element, VECTOR>>(moved(from, i * DOWN, 0));
    Element* const first = opaque(output.address(across + output.row(row)));
    const Offset left = end - row;
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      const auto at = across + output.row(row + i * DOWN);
      Element* const to = EVENLY_SPACED ? first + output.row(i * DOWN)[0] : output.address(at);
      if ((i * DOWN < left) & output.inside(at)) store_global(to, values[i]);
    }
  }
};
