//% import "common/walk.j2" as walk with context
//% set function = output.function
//% include "epilogue/function.cuh"
//% if output.totals
//% include "epilogue/tally.cuh"
//% else
struct Subtotal {
  void flush(const Arguments&) {}
};
//% endif

// A place is an element's offset in each of the epilogue's arrays. Where some accumulators have no element,
// the coordinates that tell follow.
using At = Place<${ output.batch.width }>;

// A VECTOR of an array's elements along N, or a pair along M if PAIRS_DOWN, moves in one access.
//% for array in output.stored + output.operands
struct ${ array.role | capitalize } {
  using Element = ${ array.dtype.cuda };
  static constexpr int PART = ${ array.part }, VECTOR = ${ array.vector };
  static constexpr bool PAIRS_DOWN = ${ array.pairs_down }, ALONG_ROWS = ${ array.along_rows }, ALONG_COLUMNS = ${ array.along_columns };
  static Element* address(const Arguments& args, At at) { return static_cast<Element*>(args.${ array.role }) + at[PART]; }
//% if array in output.operands
  static bool inside([[maybe_unused]] const Arguments& args, [[maybe_unused]] At at) {
    return true/*% for part, bound in array.bounds %*/ & (Index(at[${ part }]) < Index(${ loosened(bound.limit) }))/*% endfor %*/;
  }
//% endif
};
//% endfor

// The output, by batch, row (M) and column (N).
struct Output {
  using Accumulator = ${ output.accumulator.cuda };
  static constexpr int VECTOR = ${ output.vector };  // columns that a thread with 16 bytes of accumulators stores as one
  static constexpr bool REDUCES = ${ output.totals is not none }, CHANNELS_ON_ROWS = ${ output.has_channels_on_rows };

  const Arguments& args;
  Index rows() const { return ${ loosened(output.rows) }; }
  Index columns() const { return ${ loosened(output.columns) }; }
  bool inside([[maybe_unused]] At at) const { return ${ walk.inside(output.bounds, output.first_bound) }; }
${ walk.function("batch", output.batch) }
${ walk.function("row", output.row) }
${ walk.function("column", output.column) }

  At place(Coord element) const { return batch(element.batch) + row(element.row) + column(element.column); }
  At next_column() const { return ${ walk.place(output.next_column) }; }
//% if output.totals
  Offset channel(At at) const { return at[${ output.first_bound - 1 }]; }
//% endif

  // COUNT of an operand's elements, at the places at(0) and on; or zeros, where they are not wanted or not there.
  template <class Operand, int COUNT, int MOST = Operand::VECTOR, class Where>
  Pack<typename Operand::Element, COUNT> load(Where at, bool wanted) const {
    constexpr int LENGTH = least(MOST, COUNT);
    using Vector = Pack<typename Operand::Element, LENGTH>;
    Pack<Vector, COUNT / LENGTH> vectors{};
    if (wanted & Operand::inside(args, at(0))) {
#pragma unroll
      for (int i = 0; i < COUNT / LENGTH; ++i) vectors[i] = load_global<Vector>(Operand::address(args, at(i * LENGTH)));
    }
    return bit_cast<Pack<typename Operand::Element, COUNT>>(vectors);
  }

  // Asks the caches for a box of an operand. `thread` is one of so many `threads` that call it.
  template <class Operand, int ROWS, int COLUMNS>
  void prefetch(Coord corner, u32 thread, u32 threads) const {
    constexpr u32 STEP = 64 / sizeof(typename Operand::Element), DOWN = Operand::ALONG_COLUMNS ? 1 : STEP;
    constexpr u32 LINES = Operand::ALONG_ROWS ? ceil_div<u32>(ROWS, DOWN) : 1, PER_LINE = Operand::ALONG_COLUMNS ? ceil_div<u32>(COLUMNS, STEP) : 1;
#pragma unroll 1
    for (u32 i = thread; i < LINES * PER_LINE; i += threads) {
      const Coord element{corner.batch, corner.row + i / PER_LINE * DOWN, corner.column + i % PER_LINE * STEP};
      if (element.row < rows() && element.column < columns() && Operand::inside(args, place(element)))
        prefetch_global<!(Operand::ALONG_ROWS && Operand::ALONG_COLUMNS)>(Operand::address(args, place(element)));
    }
  }

  // Before a tile's mainloop, that of all operands which its epilogue would wait for.
  template <int ROWS, int COLUMNS, bool STAGED_TOO = true>
  void prefetch_operands([[maybe_unused]] Coord corner, [[maybe_unused]] u32 thread, [[maybe_unused]] u32 threads) const {
//% for array in output.operands
    if constexpr (STAGED_TOO || ${ array.role not in output.subtile.offsets }) prefetch<${ array.role | capitalize }, ROWS, COLUMNS>(corner, thread, threads);
//% endfor
  }

  // A thread applies the epilogue to LINES vectors of COUNT accumulators, and stores the results. at(line, i) is a place,
  // acc(line, i) its accumulator, and has(line) whether the line is short of the output's end.
  // The lines go down the rows if DOWN, and else across the columns. For the sake of reductions, all lines have the
  // same channels, which repeat with a PERIOD within a vector, and so do the lanes that differ only in SHARERS.
  template <int LINES, int COUNT, bool DOWN, int PERIOD = COUNT, u32 SHARERS = 0, class Where, class Has, class Acc>
  void store(Where at, Has has, Acc acc) const {
    constexpr int AHEAD = ${ "ceil_div(32, COUNT)" if output.operands else "LINES" };  // the lines whose operands are in flight at once
    auto is_stored = [&](int line) { return has(line) & inside(at(line, 0)); };
//% for array in output.operands
    Pack<${ array.dtype.cuda }, COUNT> ${ array.role }[LINES];
//% endfor
//% for array in output.stored
    auto* const first_of_${ array.role } = opaque(${ array.role | capitalize }::address(args, at(0, 0)));  // the others are literals away
//% endfor
//% if output.totals
    Tally<LINES * COUNT / PERIOD> tallies[PERIOD];
//% endif
#pragma unroll
    for (int line = 0; line < LINES; ++line) {
//% for array in output.operands
//% set Operand = array.role | capitalize
#pragma unroll
      for (int next = line; next < (line % AHEAD ? line : least(line + AHEAD, LINES)); ++next) {
        const bool is_new = next == 0 || (DOWN ? ${ Operand }::ALONG_ROWS : ${ Operand }::ALONG_COLUMNS);
        ${ array.role }[next] = is_new ? load<${ Operand }, COUNT>([&](int i) { return at(next, i); }, has(next)) : ${ array.role }[0];
      }
//% endfor
      if (!REDUCES && !is_stored(line)) continue;
//% for array in output.stored
      Pack<${ array.dtype.cuda }, COUNT> ${ array.role };
//% endfor
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const Values values = epilogue(args, acc(line, i)/*% for array in output.operands %*/, widen(${ array.role }[line][i])/*% endfor %*/);
//% for array in output.stored
        ${ array.role }[i] = narrow<${ array.dtype.cuda }>(values.${ array.role });
//% endfor
//% if output.totals
        const int pixel = (line * COUNT + i) / PERIOD;
        tallies[i % PERIOD].counted.mark(pixel, is_stored(line));
        tallies[i % PERIOD].add(pixel, values);
//% endif
      }
//% for array in output.stored
      if (is_stored(line)) put<${ array.role | capitalize }>(first_of_${ array.role }, at(0, 0), [&](int i) { return at(line, i); }, ${ array.role });
//% endfor
    }
//% if output.totals
    commit<SHARERS, PERIOD, true>(args, tallies, [&](int i) { return channel(at(0, i)); });
//% endif
  }

  // That of one vector along N.
  template <u32 SHARERS = 0>
  void store(At at, bool has, const Accumulator* acc) const {
    store<1, VECTOR, true, CHANNELS_ON_ROWS ? 1 : VECTOR, SHARERS>([&](int, int i) { return at + i * next_column(); }, [&](int) { return has; }, [&](int, int i) { return acc[i]; });
  }

 private:
  template <class Result, int COUNT, class Where>
  static void put(typename Result::Element* first, At origin, Where at, const Pack<typename Result::Element, COUNT>& values) {
    constexpr int LENGTH = least(Result::VECTOR, COUNT);
    const auto vectors = bit_cast<Pack<Pack<typename Result::Element, LENGTH>, COUNT / LENGTH>>(values);
#pragma unroll
    for (int i = 0; i < COUNT / LENGTH; ++i) store_global(first + (at(i * LENGTH)[Result::PART] - origin[Result::PART]), vectors[i]);
  }
};
