// An epilogue subtile: ROWS of M by SUBTILE_COLUMNS of N, in shared memory. It has a section for each array that is
// stored, and for each operand that is staged, which may be one and the same. Accumulator fragments meet
// whole lines of an array there. A line's 16-byte chunks are swizzled, so that neither side has bank conflicts.
constexpr int SUBTILE_COLUMNS = ${ output.subtile.columns };

template <class Array, int ROWS>
struct Section {
  using Element = typename Array::Element;
  using Square = Pack<Element, 8>;  // of 16 rows by 16 columns: four pairs of each lane
  static constexpr int LINES = TRANSPOSED ? SUBTILE_COLUMNS : ROWS, LENGTH = TRANSPOSED ? ROWS : SUBTILE_COLUMNS;
  static constexpr bool BY_MATRICES = ${ matrix_stores } && sizeof(Widened<Element>) != sizeof(Element);

  u32 base;

  // Where a lane starts in the squares of a warp, whose first row is given.
  u32 origin(u32 row) const {
    const u32 down = row + lane() / 8 % 2 * 8, across = lane() / 16 * 8;
    if constexpr (BY_MATRICES) return opaque(base + (TRANSPOSED ? offset(across + lane() % 8, down) : offset(down + lane() % 8, across)));
    return opaque(base + (TRANSPOSED ? offset(lane() % 4 * 2, row + lane() / 4) : offset(row + lane() / 4, lane() % 4 * 2)));
  }

  static void put(u32 origin, int column, const Widened<Element> (&square)[8]) {
    if constexpr (BY_MATRICES) {
      Pack<u32, 4> pairs;
#pragma unroll
      for (int m = 0; m < 4; ++m) pairs[m] = narrow_pair(Element{}, square[2 * m], square[2 * m + 1]);
      stmatrix<TRANSPOSED>(at(origin, 0, column), pairs);
    } else {
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        const int down = m % 2 * 8, across = column + m / 2 * 8;
        const Pack<Element, 2> pair{narrow<Element>(square[2 * m]), narrow<Element>(square[2 * m + 1])};
        if constexpr (TRANSPOSED) store_shared(at(origin, down, across), pair[0]), store_shared(at(origin, down, across + 1), pair[1]);
        else store_shared(at(origin, down, across), pair);
      }
    }
  }

  static Square get(u32 origin, int column) {
    if constexpr (BY_MATRICES) return bit_cast<Square>(ldmatrix<TRANSPOSED>(at(origin, 0, column)));
    Pack<Pack<Element, 2>, 4> pairs;
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      const int down = m % 2 * 8, across = column + m / 2 * 8;
      if constexpr (TRANSPOSED) pairs[m] = {load_shared<Element>(at(origin, down, across)), load_shared<Element>(at(origin, down, across + 1))};
      else pairs[m] = load_shared<Pack<Element, 2>>(at(origin, down, across));
    }
    return bit_cast<Square>(pairs);
  }

  // A warp starts to copy in the first WIDTH columns, which start at the element `corner`.
  template <int WIDTH>
  void fetch(const Output& output, Coord corner) const {
    for_each_batch<WIDTH>(output, oriented(corner), [&](u32 to, Batch batch) {
#pragma unroll
      for (int i = 0; i < BATCH; ++i) cp_async<sizeof(Vector)>(moved(to, i * DOWN, 0), batch.address(i), true, batch.has(i));
    });
  }

  // A warp stores them.
  template <int WIDTH>
  void drain(const Output& output, Coord corner) const {
    if constexpr (${ output.is_interleaved }) return drain_by_rows<TRANSPOSED ? WIDTH : ROWS, TRANSPOSED ? ROWS : WIDTH>(output, oriented(corner));
    else for_each_batch<WIDTH>(output, oriented(corner), [&](u32 from, Batch batch) {
      Vector values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) values[i] = load_shared<Vector>(moved(from, i * DOWN, 0));
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (Element* const to = batch.address(i); batch.has(i)) store_global(to, values[i]);
    });
  }

 private:
  // Between the section and its array, the lanes lie DOWN lines by ACROSS vectors, and each has a BATCH in flight.
  static constexpr int VECTOR = Array::VECTOR, ACROSS = least(LENGTH / VECTOR, 32), DOWN = 32 / ACROSS;
  static constexpr int BATCH = least(16 / ceil_div<int>(VECTOR * sizeof(Element), 4), LINES / DOWN);
  static constexpr u32 LINE_BYTES = LENGTH * sizeof(Element);
  static_assert((LINE_BYTES & LINE_BYTES - 1) == 0, "the swizzle needs a power of two");
  using Vector = Pack<Element, VECTOR>;

  static constexpr u32 swizzled(u32 line, u32 place) { return place * u32(sizeof(Element)) ^ line % 8 * 16 % LINE_BYTES; }
  static constexpr u32 offset(u32 line, u32 place) { return line * LINE_BYTES + swizzled(line, place); }

  // Moves a swizzled address. The move must have no bit in common with the address's line and place.
  static u32 moved(u32 address, u32 lines, u32 places) { return (address ^ swizzled(lines, places)) + lines * LINE_BYTES; }
  static u32 at(u32 origin, int down, int across) { return TRANSPOSED ? moved(origin, across, down) : moved(origin, down, across); }

  // A vector of every DOWNth row from `row` on, of which so many rows are `left`.
  struct Batch {
    static constexpr bool EVENLY_SPACED = ${ output.row.legs | length < 2 };
    const Output& output;
    const At across;
    const Index row;
    const Offset left;
    Element* const first = opaque(Array::address(output.args, place(0)));

    At place(int i) const { return across + output.row(row + i * DOWN); }
    bool has(int i) const { return (i * DOWN < left) & output.inside(place(i)); }
    Element* address(int i) const { return EVENLY_SPACED ? first + output.row(i * DOWN)[Array::PART] : Array::address(output.args, place(i)); }
  };

  // Calls visit(address in the section, batch) for each of this lane's batches.
  template <int WIDTH, class Visit>
  void for_each_batch(const Output& output, Coord first, Visit visit) const {
    constexpr int USED_LINES = TRANSPOSED ? WIDTH : ROWS, USED_LENGTH = TRANSPOSED ? ROWS : WIDTH;
    const Index end = least<Index>(first.row + USED_LINES, output.rows());
#pragma unroll 1
    for (int place = lane() % ACROSS * VECTOR; place < USED_LENGTH; place += ACROSS * VECTOR) {
      const auto across = output.batch(first.batch) + output.column(first.column + place);
      if (first.column + place >= output.columns()) break;
#pragma unroll 1
      for (int line = lane() / ACROSS; line < USED_LINES; line += BATCH * DOWN)
        visit(base + offset(line, place), Batch{output, across, first.row + line, Offset(end - (first.row + line))});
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
        Vector values[SPAN / VECTOR];
#pragma unroll
        for (int i = 0; i < SPAN; i += VECTOR) values[i / VECTOR] = load_shared<Vector>(base + offset(line, left + i));
#pragma unroll
        for (int i = 0; i < SPAN; i += VECTOR)
          if (const auto at = row + output.column(first.column + left + i); (first.column + left + i < output.columns()) & output.inside(at))
            store_global(Array::address(output.args, at), values[i / VECTOR]);
      }
    }
  }
};

template <int ROWS>
struct EpilogueSubtile {
  static constexpr int BYTES = ROWS * ${ output.subtile.row_bytes };
  static constexpr bool STAGES_OPERANDS = ${ output.subtile.staged | length > 0 };

  u32 base;
//% for role, offset in output.subtile.offsets.items()
  Section<${ role | capitalize }, ROWS> ${ role }() const { return {base + ROWS * ${ offset }}; }
//% endfor

  template <int WIDTH>
  void fetch([[maybe_unused]] const Output& output, [[maybe_unused]] Coord corner) const {
//% for role in output.subtile.staged
    ${ role }().template fetch<WIDTH>(output, corner);
//% endfor
  }

  template <int WIDTH>
  void drain([[maybe_unused]] const Output& output, [[maybe_unused]] Coord corner) const {
//% for array in output.stored
    ${ array.role }().template drain<WIDTH>(output, corner);
//% endfor
  }
};
