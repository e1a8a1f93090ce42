//% set totals = output.totals
//% include "epilogue/totals.cuh"

// The sum over the lanes that differ only in the bits of SHARERS.
template <u32 SHARERS, class T>
inline T sum_over(T value) {
#pragma unroll
  for (u32 bit = 1; bit < 32; bit *= 2)
    if (SHARERS & bit) value += __shfl_xor_sync(~0u, value, bit);
  return value;
}

// What some lanes know of one channel: the sum of its terms, and of their squared distances from `mean`.
template <class T, int SUM, bool VARIANCE>
struct Moments {
  T sum, mean, spread;

  // The sum of squares is sum² / count + spread. It keeps twice the bits of a term, for the mean to cancel in.
  void commit(Totals totals, Index channel, u32 count) const {
    constexpr bool WIDE = sizeof(T) == 8;
    totals.add<WIDE ? 3 : 1>(SUM, channel, sum);
    if constexpr (VARIANCE) {
      const double large = multiply(double(mean), double(sum)), small = fma(mean, fma(-T(count), mean, sum), spread);
      if constexpr (WIDE) totals.add<3>(SUM + 1, channel, large), totals.add<3>(SUM + 1, channel, fma(mean, sum, -large) + small);
      else totals.add<2>(SUM + 1, channel, large + small);
    }
  }
};

// A thread's terms of one channel. For a variance it keeps them, to go over them again once it has their mean.
template <class T, int SUM, bool VARIANCE, int PIXELS>
struct Terms {
  T sum = 0, kept[VARIANCE ? PIXELS : 1];

  void add(int pixel, T term, u64 counted) {
    if (counted >> pixel & 1) sum += term;
    if constexpr (VARIANCE) kept[pixel] = term;
  }

  template <u32 SHARERS>
  Moments<T, SUM, VARIANCE> moments(u64 counted, u32 count) const {
    const T all = sum_over<SHARERS>(sum);
    if constexpr (!VARIANCE) return {all, 0, 0};
    const T mean = multiply(all, 1 / T(count));
    T spread = 0;
#pragma unroll
    for (int pixel = 0; pixel < (VARIANCE ? PIXELS : 0); ++pixel)
      if (counted >> pixel & 1) spread = fma(kept[pixel] - mean, kept[pixel] - mean, spread);
    return {all, mean, sum_over<SHARERS>(spread)};
  }
};

// Those of all reductions.
template <int PIXELS>
struct Tally {
  static_assert(PIXELS <= 64);
  u64 counted = 0;  // a bit for each pixel that the output has
//% for term in totals.terms
  Terms<${ term.dtype.cuda }, ${ term.sum }, ${ term.has_variance }, PIXELS> ${ term.name };
//% endfor

  void add(int pixel, const Values& values) {
//% for term in totals.terms
    ${ term.name }.add(pixel, values.${ term.name }, counted);
//% endfor
  }
};

// The `turn`th of the lanes that differ only in the bits of `sharers`, and how many those are.
constexpr u32 sharer(u32 sharers, u32 turn) { return sharers ? (turn & 1) * (sharers & -sharers) | sharer(sharers & sharers - 1, turn / 2) : 0; }
constexpr int count_of(u32 sharers) { return sharers ? 2 * count_of(sharers & sharers - 1) : 1; }

// Adds tallies to the totals of their channels, where channel(i) is negative if there is none. The lanes that
// share the channels all call it. They join their tallies, and take turns at the atomics.
template <u32 SHARERS, int CHANNELS, bool SAME_PIXELS, int PIXELS, class Channel>
inline void commit(const Arguments& args, const Tally<PIXELS>* tallies, Channel channel) {
  constexpr int TURNS = count_of(SHARERS);
  u32 count = 0;
  unrolled<ceil_div(CHANNELS, TURNS)>([&](auto round) {
    Offset own_channel = -1;
    u32 own_count = 0;
//% for term in totals.terms
    Moments<${ term.dtype.cuda }, ${ term.sum }, ${ term.has_variance }> own_${ term.name }{};
//% endfor
    unrolled<least(TURNS, CHANNELS - round * TURNS)>([&](auto turn) {
      constexpr u32 LANE = sharer(SHARERS, turn);
      const int i = round * TURNS + turn;
      const bool is_own = (threadIdx.x & SHARERS) == LANE;
      if (i == 0 || !SAME_PIXELS) count = sum_over<SHARERS>(__popcll(tallies[i].counted));
      if (is_own) own_channel = channel(i), own_count = count;
//% for term in totals.terms
      if (const auto moments = tallies[i].${ term.name }.template moments<SHARERS>(tallies[i].counted, count); is_own) own_${ term.name } = moments;
//% endfor
    });
    if (own_channel < 0 || own_count == 0) return;
//% for term in totals.terms
    own_${ term.name }.commit({args}, own_channel, own_count);
//% endfor
  });
}
