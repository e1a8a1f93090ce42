// Promotes the runs of FP16x3, and checks that faint values have not spoilt them (see fp16x3.cuh).
//
// A tensor core rounds toward zero, so it accumulates only a run of one k-tile. That is promoted into the
// accumulators by FMA, times the scales of its row and its column.
//
// Faint values move a run's result by some 2^-5, before scaling and at random, so the errors of all runs
// add up as the squares of their terms do. It is therefore enough that each run's own results dwarf them:
// in every row and every column of a warp's results, the mean magnitude must reach NEEDED wherever a scale
// is marked. Ordinary results are some 2^31. A run that fails is done again on the FMA pipe.
template <class Accumulators>
class Guard {
  static constexpr int ROWS = Accumulators::ROWS, COLUMNS = Accumulators::COLUMNS;
  static constexpr float NEEDED = 0x1p22f, AMPLE = 1.25f * NEEDED, HEADROOM = 0x1p-40f;
  static_assert(NEEDED * HEADROOM * 0x1p-116f >= 0x1p-136f, "what the least scale needs must not underflow");
  static constexpr u32 MARKS = 0x80808080;  // of four columns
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
    for (int j = 0; j < COLUMNS; j += 4) signs |= four_from(j) & MARKS;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) signs |= bit_cast<u32>(rows[i]) & 0x80000000;
    return __any_sync(~0u, signs);
  }

  // Two quick tests, which nearly all runs pass, and which each imply `holds`.
  bool is_plainly_safe(Accumulators& run, u32 whole_rows) const { return has_large_results(run) || has_large_parts(run, whole_rows); }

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
    const float needed_down = NEEDED * share_needed_of(sum_of_lanes(live_rows, 4, 32));
    bool holds = true;
    for_each_column<true>([&](int j, float column) {
      float column_margin = 0, column_sum = 0;
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const float weight = counts(i, j) ? HEADROOM : 0, marked = (rows[i] < 0) | (column < 0) ? weight : 0;
        row_runs[i] = fma(fabs(run(i, j)) * weight, fabs(column), row_runs[i]);
        row_needs[i] = fma(NEEDED * marked, fabs(column), row_needs[i]), row_lengths[i] += weight;
        column_margin = fma(fma(fabs(run(i, j)), weight, -needed_down * marked), fabs(rows[i]), column_margin);
        const float so_far = fmax(fabs(acc(i, j)), 0.0f);  // not a NaN
        row_sums[i] = fma(so_far, weight, row_sums[i]), column_sum = fma(so_far, weight, column_sum);
      }
      holds &= passes(column, sum_of_lanes(fma(column_sum * share, reciprocal(column), column_margin), 4, 32));
    });
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const float margin = fma(row_needs[i], -share_needed_of(sum_of_lanes(row_lengths[i], 1, 4) / HEADROOM), row_runs[i]);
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
  static float share_needed_of(float results) { return sqrt(results / 128); }  // the mean of few says more of their norm
  static float reciprocal(float scale) { return bit_cast<float>(0x7f000000 - bit_cast<u32>(fabs(scale))); }
  static bool passes(float scale, float margin) { return (scale == 0) | (margin >= 0) & (bit_cast<u32>(scale) != SPOILT); }

  bool has_marked_row() const {
    bool is_marked = false;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) is_marked |= rows[i] < 0;
    return __any_sync(~0u, is_marked);
  }

  // Whether the marks are all on a few neighbouring columns, as that of a lone faint value is, and each result
  // in the marked ones is large enough alone.
  bool has_large_results(Accumulators& run) const {
    constexpr int FEW = 8, SETS = ceil_div(COLUMNS, FEW);
    if (has_marked_row()) return false;
    u32 marked_sets = 0;
#pragma unroll
    for (int set = 0; set < SETS; ++set) marked_sets |= u32(__any_sync(~0u, (four_from(set * FEW) | four_from(least(set * FEW + 4, COLUMNS - 1))) & MARKS)) << set;
    if (marked_sets & marked_sets - 1) return false;
    bool is_safe = true;
#pragma unroll
    for (int set = 0; set < SETS; ++set) {
      if (marked_sets != 1 << set) continue;
#pragma unroll
      for (int j = set * FEW; j < least(set * FEW + FEW, COLUMNS); ++j) {
        const float column = first_byte(opaque(four_from(j)), j);
        bool is_large = bit_cast<u32>(column) != SPOILT;
#pragma unroll
        for (int i = 0; i < ROWS; ++i) is_large &= fabs(run(i, j)) >= (rows[i] == 0 ? 0 : AMPLE);
        is_safe &= is_large | (column >= 0);
      }
    }
    return __all_sync(~0u, is_safe);
  }

  // Whether each lane's own part of each row is large enough, pixel by pixel, and so is some lane's part of
  // each column. Only the rows of the mask, which are stored whole, can speak for a column.
  bool has_large_parts(Accumulators& run, u32 whole_rows) const {
    float all_rows = 0, weights[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; ++i) all_rows += fabs(rows[i]);
    all_rows = sum_of_lanes(all_rows, 4, 32);
#pragma unroll
    for (int i = 0; i < ROWS; ++i) weights[i] = whole_rows >> i & 1 ? fabs(rows[i]) * reciprocal(all_rows) * (2 / AMPLE) : 0;
    const u32 marks = has_marked_row() ? MARKS : 0;  // a marked row marks all columns

    bool is_safe = all_rows < 0x1p100f;
    u32 small_columns[ceil_div(COLUMNS, 32)] = {};  // a bit for each
    auto weigh_pixel = [&](auto... js) {
      float all_columns = 0, row_sums[ROWS] = {};
      auto weigh = [&](int j) {
        const float column = first_byte(four_from(j) | marks, j);
        float margin = -float(column < 0);
#pragma unroll
        for (int i = 0; i < ROWS; ++i) row_sums[i] = fma(fabs(run(i, j)), fabs(column), row_sums[i]), margin = fma(fabs(run(i, j)), weights[i], margin);
        all_columns += fabs(column), small_columns[j / 32] = small_columns[j / 32] << 1 | bit_cast<u32>(margin) >> 31;
      };
      (weigh(js), ...);
      is_safe &= all_columns < 0x1p100f;
#pragma unroll
      for (int i = 0; i < ROWS; ++i) is_safe &= row_sums[i] >= (rows[i] == 0 ? 0 : AMPLE * all_columns);
    };
//% for group in columns_by_pixel
    weigh_pixel(${ group | join(", ") });
//% endfor
#pragma unroll
    for (u32 small : small_columns) {
#pragma unroll
      for (int apart = 4; apart < 32; apart *= 2) small &= __shfl_xor_sync(~0u, small, apart);
      is_safe &= !small | (all_rows == 0);
    }
    return __all_sync(~0u, is_safe);
  }

  // Four lanes share a row, and eight a column.
  static float sum_of_lanes(float value, int nearest, int end) {
#pragma unroll
    for (int apart = nearest; apart < end; apart *= 2) value += __shfl_xor_sync(~0u, value, apart);
    return value;
  }

  u32 four_from(int j) const { return columns[j / VECTOR][j % VECTOR / 4]; }
  static float first_byte(u32 four, int j) { return bit_cast<float>(__byte_perm(four, 0, j % 4 << 12 | 0x444)); }

  template <bool AFRESH = false, class Visit>
  void for_each_column(Visit visit) const {
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) visit(j, first_byte(AFRESH ? opaque(four_from(j)) : four_from(j), j));
  }
};
