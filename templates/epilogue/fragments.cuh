//% include "epilogue/subtile.cuh"

// The epilogue of a warp's accumulator fragments. It goes through them in patches of one block by a subtile's columns.
// Rows and columns here are those of the MMA, and `corner` is the element that the warp's accumulators start at.
template <class Accumulators>
class FragmentEpilogue {
  const Output output;
  const Coord corner;

 public:
  static constexpr int STRIPES = ceil_div(Accumulators::WIDTH, SUBTILE_COLUMNS);
  static constexpr int width(int stripe) { return least(SUBTILE_COLUMNS, Accumulators::WIDTH - stripe * SUBTILE_COLUMNS); }
  static constexpr bool CHANNELS_DOWN = Output::CHANNELS_ON_ROWS != TRANSPOSED;
  static constexpr int PER_STRIPE = ceil_div(width(0), 32), SUBTOTALS = CHANNELS_DOWN ? Accumulators::BLOCKS : STRIPES * PER_STRIPE;

  FragmentEpilogue(const Output& output, Coord corner) : output(output), corner(corner) {
//% if output.totals
    mark_pixels();
//% endif
  }

  // Puts the results of a patch at a `row` of a subtile, which has any staged operands there.
  template <int STRIPE, class Subtile>
  void fill(Subtile subtile, Accumulators& acc, int block, int row) {
    constexpr int SQUARES = width(STRIPE) / 16, FIRST = STRIPE * SUBTILE_COLUMNS / 4;
//% for role in output.subtile.offsets
    const u32 ${ role }_origin = subtile.${ role }().origin(row);
//% endfor
//% for array in output.operands
    Pack<${ array.dtype.cuda }, 8> ${ array.role }[SQUARES];
//% if array.role in output.subtile.staged
#pragma unroll
    for (int square = 0; square < SQUARES; ++square) ${ array.role }[square] = subtile.${ array.role }().get(${ array.role }_origin, 16 * square);
//% else
    load<${ array.role | capitalize }>(${ array.role }, 2 * block, FIRST);
//% endif
//% endfor
#pragma unroll
    for (int square = 0; square < SQUARES; ++square) {
//% for array in output.stored
      ${ array.dtype.accumulator.cuda } ${ array.role }[8];
//% endfor
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int i = 2 * block + k / 2 % 2, j = FIRST + 4 * square + k / 4 * 2 + k % 2;
        const Values values = epilogue(output.args, acc(i, j)/*% for array in output.operands %*/, widened(${ array.role }[square])[k]/*% endfor %*/);
//% for array in output.stored
        ${ array.role }[k] = values.${ array.role };
//% endfor
//% if output.totals
        tallies[CHANNELS_DOWN ? i : j].add(CHANNELS_DOWN ? j : i, values);
//% endif
      }
//% for array in output.stored
      subtile.${ array.role }().put(${ array.role }_origin, 16 * square, ${ array.role });
//% endfor
    }
  }

  // Once a patch is filled, commits the tallies of the channels that have no later patch, to any SUBTOTALS that the caller keeps.
  template <int STRIPE>
  void finish([[maybe_unused]] int block, [[maybe_unused]] Subtotal* kept = nullptr) {
//% if output.totals
    auto channel = [&](bool has, At at) { return has ? output.channel(output.batch(corner.batch) + at) : -1; };
    constexpr int FIRST = STRIPE * SUBTILE_COLUMNS / 4;
    if constexpr (!CHANNELS_DOWN) {
      if (block == Accumulators::BLOCKS - 1)
        commit<0b11100, width(STRIPE) / 4, SAME_PIXELS>(output.args, tallies + FIRST, [&](int j) { return channel(has_column(FIRST + j), column(FIRST + j)); }, kept ? kept + STRIPE * PER_STRIPE : kept);
    } else if constexpr (STRIPE == STRIPES - 1) {
      commit<0b00011, 2, SAME_PIXELS>(output.args, tallies + 2 * block, [&](int i) { return channel(has_row(2 * block + i), row(2 * block + i)); }, kept ? kept + block : kept);
    }
//% endif
  }

  // A warp stores all its accumulators through a subtile of its own.
  template <int ROWS>
  void store(EpilogueSubtile<ROWS> subtile, Accumulators& acc) {
    unrolled<STRIPES * 16 * Accumulators::BLOCKS / ROWS>([&](auto index) {
      constexpr int DOWN = 16 * Accumulators::BLOCKS / ROWS, STRIPE = index / DOWN, TOP = index % DOWN * ROWS;
      const Coord first{corner.batch, corner.row + TOP, corner.column + STRIPE * SUBTILE_COLUMNS};
      if constexpr (EpilogueSubtile<ROWS>::STAGES_OPERANDS) {
        subtile.template fetch<width(STRIPE)>(output, first), cp_async_commit(), cp_async_wait<0>();
        __syncwarp();  // all lanes' operands have landed
      }
      unrolled<ROWS / 16>([&](auto i) { fill<STRIPE>(subtile, acc, TOP / 16 + i, 16 * i), finish<STRIPE>(TOP / 16 + i); });
      __syncwarp();  // all lanes have written the subtile
      subtile.template drain<width(STRIPE)>(output, first);
      __syncwarp();  // all lanes have read it, so the next may overwrite it
    });
  }
//% if output.operands or output.totals

 private:
//% set c = schedule.contraction
//% set ragged = c.m % schedule.tile_m != 0, c.n % schedule.tile_n != 0
  static constexpr bool RAGGED_DOWN = ${ ragged[transposed] }, RAGGED_ACROSS = ${ ragged[not transposed] };

  // Whether the output has the thread's row i, or its column j, and that part of a place.
  bool has_row(int i) const { return !RAGGED_DOWN || corner.row + Accumulators::row(i) < (TRANSPOSED ? output.columns() : output.rows()); }
  bool has_column(int j) const { return !RAGGED_ACROSS || corner.column + Accumulators::column(j) < (TRANSPOSED ? output.rows() : output.columns()); }
  At row(int i) const { return TRANSPOSED ? output.column(corner.row + Accumulators::row(i)) : output.row(corner.row + Accumulators::row(i)); }
  At column(int j) const { return TRANSPOSED ? output.row(corner.column + Accumulators::column(j)) : output.column(corner.column + Accumulators::column(j)); }

  // Loads the squares of a patch from row i and column j on, straight from the array, and no element twice.
  template <class Operand, class Square, int SQUARES>
  void load(Square (&squares)[SQUARES], int i, int j) const {
    constexpr bool DOWN = TRANSPOSED ? Operand::ALONG_COLUMNS : Operand::ALONG_ROWS, ACROSS = TRANSPOSED ? Operand::ALONG_ROWS : Operand::ALONG_COLUMNS;
    constexpr int COUNT = ACROSS && (TRANSPOSED ? Operand::PAIRS_DOWN : Operand::VECTOR > 1) ? 2 : 1;
#pragma unroll
    for (int n = 0; n < 8 * SQUARES; n += COUNT) {
      const int below = n / 2 % 2, beside = n / 4 * 2 + n % 2, first = (DOWN ? 2 * below : 0) + (ACROSS ? n - 2 * below : 0);
      const At at = output.batch(corner.batch) + (DOWN ? row(i + below) : At{}) + (ACROSS ? column(j + beside) : At{});
      const auto values = output.load<Operand, COUNT, COUNT>([&](int) { return at; }, first == n && (!DOWN || has_row(i + below)) & (!ACROSS || has_column(j + beside)));
#pragma unroll
      for (int k = 0; k < COUNT; ++k) squares[n / 8][n % 8 + k] = first == n ? values[k] : squares[first / 8][first % 8 + k];
    }
  }
//% endif
//% if output.totals

  static constexpr bool SAME_PIXELS = ${ output.channels_have_the_same_pixels };
  static constexpr int CHANNELS = CHANNELS_DOWN ? Accumulators::ROWS : Accumulators::COLUMNS, PIXELS = Accumulators::ROWS * Accumulators::COLUMNS / CHANNELS;
  Tally<PIXELS> tallies[CHANNELS];

  // A bit for each of the thread's pixels that a channel has. Eight lanes have the same columns, and share the work.
  u64 pixels_of(At channel) const {
    constexpr int SHARE = CHANNELS_DOWN && SAME_PIXELS ? ceil_div(PIXELS, 8) : PIXELS;
    const int first = SHARE < PIXELS ? lane() / 4 * SHARE : 0;
    u64 marks = 0;
#pragma unroll
    for (int n = 0; n < SHARE; ++n) {
      const int pixel = first + n;
      const bool has = (pixel < PIXELS) & (CHANNELS_DOWN ? has_column(pixel) : has_row(pixel));
      marks |= u64(has & output.inside(output.batch(corner.batch) + channel + (CHANNELS_DOWN ? column(pixel) : row(pixel)))) << n;
    }
    return SHARE < PIXELS ? sum_over<0b11100>(marks << first) : marks;
  }

  void mark_pixels() {
    constexpr bool HAS_ALL = ${ not output.bounds } && !(CHANNELS_DOWN ? RAGGED_ACROSS : RAGGED_DOWN);
    const u64 common = HAS_ALL ? ~u64(0) >> 64 - PIXELS : SAME_PIXELS ? pixels_of({}) : 0;
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i) {
      const u64 marks = SAME_PIXELS ? common : pixels_of(CHANNELS_DOWN ? row(i) : column(i));
      tallies[i].counted = {{u32(marks), u32(marks >> 32)}};
    }
  }
//% endif
};
