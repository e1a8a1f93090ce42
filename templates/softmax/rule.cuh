// The arithmetic. A line's terms reduce to one Total, from which a Normaliser turns each into a result.
using Element = ${ problem.dtype.cuda };
using Value = Widened<Element>;
using Sum = ${ "Value" if grid.is_held else "double" };  // a streamed line may have any length
constexpr int INPUTS = ${ problem.inputs | length };
constexpr bool LOG = ${ problem.log };

using Term = Pack<Value, INPUTS>;

// The quicker exp2 adds an error that the 16-bit types cannot show.
inline Value exponential(Value x) { return ${ problem.dtype.is_half } ? exp2(x * Value(1.4426950408889634)) : exp(x); }

inline Sum sum_in_warp(Sum sum) { return in_warp(sum, [](Sum x, Sum y) { return x + y; }); }

//% if problem.dy
// softmax:     dx = y * (dy - sum of y * dy)
// log_softmax: dx = dy - exp(y) * sum of dy
inline Value padding() { return 0; }

struct Total {
  Sum sum = 0;

  // Reduces the terms of this thread; or, if WARP, those of all workers of its line in its warp.
  template <bool WARP, int N>
  static Total of(const Term (&terms)[N]) {
    Value sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += LOG ? terms[i][1] : terms[i][0] * terms[i][1];
    return {WARP ? sum_in_warp(sum) : sum};
  }

  Total operator+(Total other) const { return {sum + other.sum}; }

  // Reduces the partials of all workers of this thread's line in its warp.
  template <int N>
  static Total joined(const Total (&partials)[N]) {
    Sum sum = partials[0].sum;
#pragma unroll
    for (int i = 1; i < N; ++i) sum += partials[i].sum;
    return {sum_in_warp(sum)};
  }
};

struct Normaliser {
  Value sum;
  Normaliser() = default;
  Normaliser(Total whole) : sum(whole.sum) {}
  Normaliser(Total whole, Total) : Normaliser(whole) {}
  Term ready(Term loaded) const { return loaded; }
  Value operator()(Term term) const { return LOG ? term[1] - exponential(term[0]) * sum : term[0] * (term[1] - sum); }
};
//% else
// softmax:     y = exp(x - top) / sum,   where top is the largest x, and sum is that of exp(x - top)
// log_softmax: y = x - top - log(sum)
// A top is never -inf, so terms that all are have a sum of 0, and spoil no other terms of the line.
constexpr Value LOWEST = ${ "-1.7976931348623157e308" if problem.accumulator.label == "float64" else "-3.4028234663852886e38" };

inline Value padding() { return bit_cast<float>(0xff800000); }  // -inf
inline Value top_in_warp(Value top) { return in_warp(top, [](Value x, Value y) { return fmax(x, y); }); }

struct Total {
  Value top = LOWEST;
  Sum sum = 0;

  // Reduces the terms of this thread; or, if WARP, those of all workers of its line in its warp.
  // It leaves the terms ready for a Normaliser.
  template <bool WARP, int N>
  static Total of(Term (&terms)[N]) {
    Value top = LOWEST, sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) top = fmax(top, terms[i][0]);
    if (WARP) top = top_in_warp(top);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Value power = exponential(terms[i][0] - top);
      sum += power;
      if (!LOG) terms[i][0] = power;
    }
    return {top, WARP ? sum_in_warp(sum) : sum};
  }

  Total operator+(Total other) const {
    const Total high = top < other.top ? other : *this, low = top < other.top ? *this : other;
    return {high.top, high.sum + low.sum_under(high.top)};
  }

  // Reduces the partials of all workers of this thread's line in its warp.
  template <int N>
  static Total joined(const Total (&partials)[N]) {
    if (N * WARP_WORKERS == 1) return partials[0];
    Total total;
#pragma unroll
    for (int i = 0; i < N; ++i) total.top = fmax(total.top, partials[i].top);
    total.top = top_in_warp(total.top);
#pragma unroll
    for (int i = 0; i < N; ++i) total.sum += partials[i].sum_under(total.top);
    return {total.top, sum_in_warp(total.sum)};
  }

  Sum sum_under(Value higher) const { return sum * exponential(top - higher); }
};

struct Normaliser {
  Value top, scale;
  Normaliser() = default;
  Normaliser(Total whole) : top(whole.top), scale(LOG ? log(Value(whole.sum)) : 1 / Value(whole.sum)) {}

  // This one serves terms that were made ready under the top of their part of the line.
  Normaliser(Total whole, Total part) : Normaliser(whole) {
    if (!LOG) scale *= exponential(part.top - whole.top);
  }

  Term ready(Term loaded) const { return {LOG ? loaded[0] : exponential(loaded[0] - top)}; }
  Value operator()(Term term) const { return LOG ? term[0] - top - scale : term[0] * scale; }
};
//% endif
