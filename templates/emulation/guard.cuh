//% import "common/walk.j2" as walk with context
// Undoes the scales of fp16x3_split.cu, and checks that faint values have not spoilt the result.
//
// A tensor core rounds toward zero, so it accumulates only a short run of K: some channels of one tap.
// Each run is promoted into the accumulators by FMA, times the scale of the pixel that it came from.
//
// No scaled value reaches 2^15, so faint values move a result by at most
//     2^15 * (row's slack * column's scale + row's scale * column's slack).
// In every row and every column of a warp's results, the sum of these bounds must be under
// 2^-24 of the sum of the magnitudes. That is under 2^-20 in the L2 norm. If it is not, or if a
// result is not finite, the flag is raised, and the SIMT fallback computes everything again.
struct Scale {
  float scale, slack;
};

struct Scales {
  using At = Place<${ runs.width }>;
  const Arguments& args;
  Index m() const { return ${ scales.contraction.m }; }
  Index n() const { return ${ scales.contraction.n }; }
  float taps() const { return ${ scales.taps }; }
  float k() const { return ${ scales.contraction.k // 2 }; }  // the contraction counts both halves
  bool inside(At at) const { return ${ walk.inside(scales.a.bounds) }; }
${ walk.function("batch", scales.batch("a")) }
${ walk.function("row", scales.row) }
${ walk.function("run", runs) }
${ walk.function("column_batch", scales.batch("b")) }
};

template <class Accumulators>
class Guard {
  static constexpr int ROWS = Accumulators::ROWS;
  const Scales scales;
  const Coord corner;
  Scales::At places[ROWS];
  Scale current[ROWS], largest[ROWS] = {};

  static Scale load(const Scale* from, bool wanted) { return wanted ? load_global<Scale>(from) : Scale{}; }

  // Calls visit(j, scale) for each of the thread's columns.
  template <class Visit>
  void for_each_column(Visit visit) const {
    const Offset first = corner.column + Accumulators::column(0), left = Offset(scales.n()) - first;
    const Scale* from = opaque(static_cast<const Scale*>(scales.args.scales_b) + scales.column_batch(corner.batch)[0] + first);
#pragma unroll
    for (int j = 0; j < Accumulators::COLUMNS; ++j) visit(j, load(from + Accumulators::past_first(j), Accumulators::past_first(j) < left));
  }

  static float sum_of_lanes(float value, int nearest, int end) {
#pragma unroll
    for (int distance = nearest; distance < end; distance *= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
  }

  // Four lanes share a row, and eight a column.
  static float across_the_warp(float value) { return sum_of_lanes(value, 1, 4); }
  static float down_the_warp(float value) { return sum_of_lanes(value, 4, 32); }

  static float bound(Scale row, Scale column) { return row.slack * column.scale + row.scale * column.slack; }

  static float column_magnitude(Accumulators& acc, int j) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) sum += fabs(acc(i, j));
    return sum;
  }

  // A thread has so few results of a column that they may all be small by chance.
  bool columns_hold_for_the_warp(Accumulators& acc, Scale all_rows) const {
    all_rows = {down_the_warp(all_rows.scale), down_the_warp(all_rows.slack)};
    bool holds = true;
    for_each_column([&](int j, Scale column) { holds &= bound(all_rows, column) <= down_the_warp(column_magnitude(acc, j)); });
    return holds;
  }

 public:
  // `corner` is the element of the output that the warp's accumulators start at.
  Guard(const Arguments& args, Coord corner) : scales{args}, corner(corner) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) places[i] = scales.batch(corner.batch) + scales.row(corner.row + Accumulators::row(i));
  }

  // Loads a run's scales. It comes ahead of the run's MMAs, so that they hide the loads.
  void begin_run(Index run) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const auto at = places[i] + scales.run(run);
      current[i] = load(static_cast<const Scale*>(scales.args.scales_a) + at[0], scales.inside(at) & (corner.row + Accumulators::row(i) < scales.m()));
    }
  }

  void add_run(Accumulators& acc, Accumulators& run) {
    Accumulators::for_each([&](int i, int j) { acc(i, j) = fma(run(i, j), current[i].scale, acc(i, j)); });
#pragma unroll
    for (int i = 0; i < ROWS; ++i) largest[i] = {fmax(largest[i].scale, current[i].scale), fmax(largest[i].slack, current[i].slack)};
  }

  // Applies the columns' scales, and raises the flag if a bound fails. Split-K partials may cancel later,
  // but no further than to 1 / sqrt(K) of the promise's scale.
  void unscale(Accumulators& acc, bool partial) {
    const float strictness = partial ? 0x1p39f * sqrt(scales.k()) : 0x1p39f;
    Scale all_rows{}, all_columns{};
    float row_magnitudes[ROWS] = {};
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      largest[i] = {largest[i].scale * strictness, largest[i].slack * strictness * scales.taps()};
      all_rows.scale += largest[i].scale, all_rows.slack += largest[i].slack;
    }
    bool columns_hold = true, rows_hold = true;
    for_each_column([&](int j, Scale column) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i) acc(i, j) *= column.scale, row_magnitudes[i] += fabs(acc(i, j));
      all_columns.scale += column.scale, all_columns.slack += column.slack;
      columns_hold &= bound(all_rows, column) <= column_magnitude(acc, j);
    });
    all_columns = {across_the_warp(all_columns.scale), across_the_warp(all_columns.slack)};
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const float magnitude = across_the_warp(row_magnitudes[i]);
      rows_hold &= bound(largest[i], all_columns) <= magnitude && magnitude < 0x1p127f;
    }
    if (__any_sync(~0u, !columns_hold)) columns_hold = columns_hold_for_the_warp(acc, all_rows);
    if (!(columns_hold && rows_hold)) store_global(scales.args.flag, 1u);
  }
};
