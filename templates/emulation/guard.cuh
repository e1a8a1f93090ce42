// Promotes the runs of FP16x3, and checks that faint values have not spoilt them (see fp16x3.cuh).
//
// A tensor core rounds toward zero, so it accumulates only a run of one k-tile. That is promoted into the
// accumulators by FMA, times the scales of its row and its column.
//
// Faint values move a run's result by some 2^-6, before scaling and at random, so the errors of all runs
// add up as the squares of their terms do. It is therefore enough that each run's own results dwarf them:
// in every row and every column of a warp's results, the mean magnitude must reach NEEDED wherever a scale
// is marked. Ordinary results are some 2^29. A run that fails is done again on the FMA pipe.
template <class Accumulators>
class Guard {
  static constexpr int ROWS = Accumulators::ROWS, COLUMNS = Accumulators::COLUMNS;
  static constexpr float NEEDED = 0x1p21f, HEADROOM = 0x1p-40f;
  static constexpr int VECTOR = least(COLUMNS & -COLUMNS, 16);
  Pack<float, ROWS> rows;  // their scales
  Pack<u32, VECTOR / 4> columns[COLUMNS / VECTOR];  // the first bytes of theirs

 public:
  explicit Guard(Pack<float, ROWS> rows) : rows(rows) {}

  void load_columns(u32 column_scales) {
#pragma unroll
    for (int j = 0; j < COLUMNS; j += VECTOR) columns[j / VECTOR] = load_shared<Pack<u32, VECTOR / 4>>(column_scales + lane() % 4 * COLUMNS + j);
  }

  // Whether the run needs a check. Every lane gets the same answer.
  bool is_marked() const {
    u32 signs = 0;
#pragma unroll
    for (int j = 0; j < COLUMNS; j += 4) signs |= four_from(j) & 0x80808080;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) signs |= bit_cast<u32>(rows[i]) & 0x80000000;
    return __any_sync(~0u, signs);
  }

  // A quick test that nearly all runs of dense data pass: each lane's own part of each row is large enough,
  // and each two lanes' part of each column.
  bool is_plainly_safe(Accumulators& run) const {
    if (${ (output.bounds or pixel_of_column.legs) | length > 0 }) return false;  // not all of a row counts
    float row_sums[ROWS] = {}, all_rows = 0, all_columns = 0;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) all_rows += fabs(rows[i]);
    all_rows = sum_of_lanes(all_rows, 16, 32);
    bool is_safe = true, has_marked_row = false;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) has_marked_row |= rows[i] < 0;
    const float untested_from = __any_sync(~0u, has_marked_row) ? 0x1p127f : 0;  // the scale of a column that needs no test
    float others;  // the even column's sum, which waits so that one shuffle serves two columns
    for_each_column<true>([&](int j, float column) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < ROWS; ++i) row_sums[i] = fma(fabs(run(i, j)), fabs(column), row_sums[i]), sum = fma(fabs(run(i, j)), fabs(rows[i]), sum);
      all_columns += fabs(column);
      sum = (column == 0) | (column > untested_from) ? 0x1p127f : sum;
      if (j % 2 == 0) others = sum;
      else is_safe &= (lane() < 16 ? others : sum) + __shfl_xor_sync(~0u, lane() < 16 ? sum : others, 16) >= NEEDED / 4 * all_rows;
    });
#pragma unroll
    for (int i = 0; i < ROWS; ++i) is_safe &= (row_sums[i] >= NEEDED * all_columns) | (rows[i] == 0);
    return __all_sync(~0u, is_safe & (all_rows + all_columns < 0x1p100f));
  }

  // The guard of a run in which the rows of this mask have only zeros. Unless marked, those have no error.
  Guard without(u32 zero_rows) const {
    Guard guard = *this;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) guard.rows[i] = zero_rows >> i & 1 && rows[i] > 0 ? 0 : rows[i];
    return guard;
  }

  // Adds a run that has come from the FMA pipe, and leaves nothing to promote.
  static void add_plain(Accumulators& acc, Accumulators& run) {
    Accumulators::for_each([&](int i, int j) { acc(i, j) += run(i, j), run(i, j) = 0; });
  }

  // Whether all rows and columns pass, with only the results that counts(i, j) accepts. Each of the `earlier`
  // runs may have used up a share of what the accumulators vouch for, and the rest counts for this one.
  template <class Counts>
  bool holds(Accumulators& acc, Accumulators& run, Index earlier, Counts counts) const {
    const float share = 0.25f / (earlier + 1);
    float live_rows = 0, row_runs[ROWS] = {}, row_needs[ROWS] = {}, row_lengths[ROWS] = {}, row_sums[ROWS] = {};
#pragma unroll
    for (int i = 0; i < ROWS; ++i) live_rows += rows[i] != 0;
    const float needed_down = needed_of(sum_of_lanes(live_rows, 4, 32));
    bool holds = true;
    for_each_column<true>([&](int j, float column) {
      float column_margin = 0, column_sum = 0;
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const float weight = counts(i, j) ? HEADROOM : 0, marked = (rows[i] < 0) | (column < 0) ? weight : 0;
        row_runs[i] = fma(fabs(run(i, j)) * weight, fabs(column), row_runs[i]);
        row_needs[i] = fma(marked, fabs(column), row_needs[i]), row_lengths[i] += weight;
        column_margin = fma(fma(fabs(run(i, j)), weight, -needed_down * marked), fabs(rows[i]), column_margin);
        const float so_far = fmax(fabs(acc(i, j)), 0.0f);  // not a NaN
        row_sums[i] = fma(so_far, weight, row_sums[i]), column_sum = fma(so_far, weight, column_sum);
      }
      holds &= passes(column, sum_of_lanes(fma(column_sum * share, reciprocal(column), column_margin), 4, 32));
    });
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const float margin = fma(row_needs[i], -needed_of(sum_of_lanes(row_lengths[i], 1, 4) / HEADROOM), row_runs[i]);
      holds &= passes(rows[i], sum_of_lanes(fma(row_sums[i] * share, reciprocal(rows[i]), margin), 1, 4));
    }
    return __all_sync(~0u, holds);
  }

  // A bit for each of the lane's columns that has a result which would not pass alone.
  u64 columns_in_doubt(Accumulators& run) const {
    u64 bits = 0;
    for_each_column<true>([&](int j, float column) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const float margin = (rows[i] < 0) | (column < 0) ? fabs(run(i, j)) - NEEDED : 0;
        if (!(passes(column, rows[i] == 0 ? 0 : margin) & passes(rows[i], 0))) bits |= u64(1) << j;
      }
    });
    return bits;
  }

  void promote(Accumulators& acc, Accumulators& run) const {
    for_each_column([&](int j, float column) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i) acc(i, j) = fma(run(i, j) * fabs(column), fabs(rows[i]), acc(i, j));
    });
  }

 private:
  static float needed_of(float results) { return NEEDED * sqrt(results / 128); }  // the mean of few says more of their norm
  static float reciprocal(float scale) { return bit_cast<float>(0x7f000000 - bit_cast<u32>(fabs(scale))); }
  static bool passes(float scale, float margin) { return (scale == 0) | (margin >= 0) & (bit_cast<u32>(scale) != SPOILT); }

  // Four lanes share a row, and eight a column.
  static float sum_of_lanes(float value, int nearest, int end) {
#pragma unroll
    for (int apart = nearest; apart < end; apart *= 2) value += __shfl_xor_sync(~0u, value, apart);
    return value;
  }

  u32 four_from(int j) const { return columns[j / VECTOR][j % VECTOR / 4]; }

  template <bool AFRESH = false, class Visit>
  void for_each_column(Visit visit) const {
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) visit(j, bit_cast<float>(__byte_perm(AFRESH ? opaque(four_from(j)) : four_from(j), 0, j % 4 << 12 | 0x444)));
  }
};
