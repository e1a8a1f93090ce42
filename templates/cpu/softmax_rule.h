// The arithmetic, on columns of vectors. Each lane of a column is a line; or, if FOLDED, all lanes
// are one line. The formulas are those of softmax/rule.cuh.
#include <math.h>
//% include "cpu/vectors.h"

enum { INPUTS = ${ 1 + gradient }, LOG = ${ log | int }, RUN = 32 };
#define PADDING ${ "0" if gradient else "(-INFINITY)" }

typedef struct { Vector *x, *dy; int64_t rows; } Column;  // a gradient's `x` holds y
typedef struct { Vector top, sum; } Total;

// Memory that is wanted soon, of which each row's arithmetic hides the fetching of one step.
typedef struct { const char* starts[INPUTS + 1]; int64_t steps[INPUTS + 1]; } Soon;

// Gives every lane what `combine` makes of them all.
#define FOLD(vector, combine)                                         \
  _Pragma("GCC unroll 4") for (int apart = LANES / 2; apart; apart /= 2) { \
    Vector other;                                                     \
    _Pragma("GCC unroll 16") for (int i = 0; i < LANES; ++i) other[i] = vector[i ^ apart]; \
    vector = combine(vector, other);                                  \
  }

INLINE Vector added(Vector x, Vector y) { return x + y; }

//% if gradient
INLINE Vector top_of(Column column, int folded) { return all(0); }
INLINE Vector term(Column column, int64_t row, Vector top) { return LOG ? column.dy[row] : column.x[row] * column.dy[row]; }
INLINE Vector scale_of(Vector sum, int folded) { return sum; }

INLINE Vector result(Column column, int64_t row, Vector top, Vector sum) {
  const Vector y = column.x[row], dy = column.dy[row];
  if (!LOG) return y * (dy - sum);
  const Vector root = exponential(-larger(y * (Value)-0.5, all(-HIGHEST)));  // for any y to be in range
  return dy - root * root * sum;
}
//% else
INLINE Vector top_of(Column column, int folded) {
  const Vector* const x = column.x;
  const Vector lowest = all(${ "-__DBL_MAX__" if dtype.label == "float64" else "-__FLT_MAX__" });
  Vector tops[4] = {lowest, lowest, lowest, lowest};
  int64_t row = 0;
  for (; row + 4 <= column.rows; row += 4)
    for (int i = 0; i < 4; ++i) tops[i] = larger(tops[i], x[row + i]);
  for (; row < column.rows; ++row) tops[0] = larger(tops[0], x[row]);
  Vector top = larger(larger(tops[0], tops[1]), larger(tops[2], tops[3]));
  if (folded) FOLD(top, larger)
  return top;
}

// Returns exp(x - top), which for softmax also takes the place of its logit.
INLINE Vector term(Column column, int64_t row, Vector top) {
  const Vector power = exponential(column.x[row] - top);
  return LOG ? power : (column.x[row] = power);
}

INLINE Vector scale_of(Vector sum, int folded) {
  if (!LOG) return 1 / sum;
  for (int i = 0; i < (folded ? 1 : LANES); ++i) sum[i] = ${ "log" if dtype.label == "float64" else "logf" }(sum[i]);
  return folded ? all(sum[0]) : sum;
}

INLINE Vector result(Column column, int64_t row, Vector top, Vector scale) {
  return LOG ? column.x[row] - top - scale : column.x[row] * scale;
}
//% endif

// Sums a column's terms in runs, and runs of runs, so that rounding errors do not pile up.
INLINE Vector sum_of(Column column, const Soon* soon, Vector top, int folded) {
  Vector sum = {0};
  for (int64_t row = 0; row < column.rows;) {
    Vector of_runs = {0};
    for (int run = 0; run < RUN && row < column.rows; ++run) {
      Vector of_run = {0};
      for (const int64_t end = row + RUN < column.rows ? row + RUN : column.rows; row < end; ++row) {
        of_run += term(column, row, top);
        for (int t = 0; t <= INPUTS; ++t) __builtin_prefetch(soon->starts[t] + row * soon->steps[t], 0, 2);
      }
      of_runs += of_run;
    }
    sum += of_runs;
  }
  if (folded) FOLD(sum, added)
  return sum;
}
