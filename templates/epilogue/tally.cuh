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

// The `turn`th of the lanes that differ only in the bits of `sharers`, and how many those are.
constexpr u32 sharer(u32 sharers, u32 turn) { return sharers ? (turn & 1) * (sharers & -sharers) | sharer(sharers & sharers - 1, turn / 2) : 0; }
constexpr int count_of(u32 sharers) { return sharers ? 2 * count_of(sharers & sharers - 1) : 1; }

// A reduce-scatter: those lanes each have a value for every turn, and get the sum of those for their own.
template <u32 SHARERS, class T, int TURNS>
inline T sum_of_own_turn(const T (&values)[TURNS]) {
  if constexpr (TURNS == 1) return values[0];
  else {
    constexpr u32 BIT = SHARERS & -SHARERS;
    const bool is_odd = threadIdx.x & BIT;
    T halves[TURNS / 2];
#pragma unroll
    for (int i = 0; i < TURNS / 2; ++i) halves[i] = (is_odd ? values[2 * i + 1] : values[2 * i]) + __shfl_xor_sync(~0u, is_odd ? values[2 * i] : values[2 * i + 1], BIT);
    return sum_of_own_turn<SHARERS - BIT>(halves);
  }
}

// A bit for each of a thread's pixels that the output has.
struct Marks {
  u32 words[2] = {};
  bool has(int pixel) const { return words[pixel / 32] & 1u << pixel % 32; }
  void mark(int pixel, bool is_there) { words[pixel / 32] |= u32(is_there) << pixel % 32; }
  u32 count() const { return __popc(words[0]) + __popc(words[1]); }
};

// A thread's terms of one channel. For a variance it keeps them, to go over them again once it has a pivot.
template <class T, bool VARIANCE, int PIXELS>
struct Terms {
  T sum = 0, kept[VARIANCE ? PIXELS : 1];

  void add(int pixel, T term, Marks counted) {
    if (counted.has(pixel)) sum += term;
    if constexpr (VARIANCE) kept[pixel] = term;
  }

  // The sum of their squared distances from a pivot.
  T spread(T pivot, Marks counted) const {
    T spread = 0;
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; ++pixel)
      if (counted.has(pixel)) spread = fma(kept[pixel] - pivot, kept[pixel] - pivot, spread);
    return spread;
  }
};

// Those of all reductions.
template <int PIXELS>
struct Tally {
  static_assert(PIXELS <= 64);
  Marks counted;
//% for term in totals.terms
  Terms<${ term.dtype.cuda }, ${ term.has_variance }, PIXELS> ${ term.name };
//% endfor

  void add(int pixel, const Values& values) {
//% for term in totals.terms
    ${ term.name }.add(pixel, values.${ term.name }, counted);
//% endfor
  }
};

// What the sharers of a channel have counted, and the first of them that has any pixel.
template <u32 SHARERS>
struct Census {
  u32 own, all, leader;
  explicit Census(Marks counted) : own(counted.count()), all(sum_over<SHARERS>(own)), leader(threadIdx.x % 32) {
    if constexpr (SHARERS) {
      u32 lanes = 0;
      unrolled<count_of(SHARERS)>([&](auto turn) { lanes |= Constant<int(1u << sharer(SHARERS, turn))>{}; });
      leader = __ffs(__ballot_sync(~0u, own > 0) & lanes << (leader & ~SHARERS)) - 1 & 31;
    }
  }

  // A value near their terms: the leader's mean.
  template <class T>
  T pivot(T sum) const { return SHARERS ? __shfl_sync(~0u, multiply(sum, 1 / T(own)), leader) : multiply(sum, 1 / T(own)); }
};

// What a lane has of one channel, on its way to the totals. Only sums of float32 terms wait there, as a double has bits to spare for them.
struct Subtotal {
  Offset channel = -1;
  double sums[SUMS] = {};

  void flush(const Arguments& args) {
    if (channel < 0) return;
#pragma unroll
    for (int i = 0; i < SUMS; ++i) Totals{args}.add<2>(i, channel, sums[i]), sums[i] = 0;
    channel = -1;
  }

  void turn_to(const Arguments& args, Offset next) {
    if (next != channel) flush(args);
    channel = next;
  }

  template <class T>
  void add(const Arguments& args, int index, T sum) {
    if constexpr (sizeof(T) == 8) Totals{args}.add<3>(index, channel, sum);
    else sums[index] += sum;
  }

  // The sum of the squares is spread + pivot * (2 * sum - count * pivot). It keeps twice a term's bits, for the mean to cancel in.
  template <class T>
  void add_squares(const Arguments& args, int index, u32 count, T sum, T pivot, T spread) {
    const double large = multiply(double(pivot), double(sum)), small = fma(double(pivot), fma(-double(count), double(pivot), double(sum)), double(spread));
    if constexpr (sizeof(T) == 8) add(args, index, large), add(args, index, fma(pivot, sum, -large) + small);
    else sums[index] += large + small;
  }
};

// Adds tallies to the totals of their channels, where channel(i) is negative if there is none. The lanes that
// share the channels all call it. In each round, every one of them gets a channel's sums.
// Those go to the round's subtotal, if the caller keeps any.
template <u32 SHARERS, int CHANNELS, bool SAME_PIXELS, int PIXELS, class Channel>
inline void commit(const Arguments& args, const Tally<PIXELS>* tallies, Channel channel, Subtotal* kept = nullptr) {
  constexpr int TURNS = count_of(SHARERS);
  Census<SHARERS> census(tallies[0].counted);
  unrolled<ceil_div(CHANNELS, TURNS)>([&](auto round) {
    Offset own_channel = -1;
    u32 count = 0;
//% for term in totals.terms
    ${ term.dtype.cuda } sums${ term.sum }[TURNS] = {}/*% if term.has_variance %*/, spreads${ term.sum }[TURNS] = {}, pivot${ term.sum } = 0/*% endif %*/;
//% endfor
    unrolled<least(TURNS, CHANNELS - round * TURNS)>([&](auto turn) {
      constexpr u32 LANE = sharer(SHARERS, turn);
      const int i = round * TURNS + turn;
      const bool is_own = (threadIdx.x & SHARERS) == LANE;
      if (i && !SAME_PIXELS) census = Census<SHARERS>(tallies[i].counted);
      if (is_own) own_channel = channel(i), count = census.all;
//% for term in totals.terms
      sums${ term.sum }[turn] = tallies[i].${ term.name }.sum;
//% if term.has_variance
      const auto near${ term.sum } = census.pivot(sums${ term.sum }[turn]);
      spreads${ term.sum }[turn] = tallies[i].${ term.name }.spread(near${ term.sum }, tallies[i].counted);
      if (is_own) pivot${ term.sum } = near${ term.sum };
//% endif
//% endfor
    });
//% for term in totals.terms
    const auto sum${ term.sum } = sum_of_own_turn<SHARERS>(sums${ term.sum })/*% if term.has_variance %*/, spread${ term.sum } = sum_of_own_turn<SHARERS>(spreads${ term.sum })/*% endif %*/;
//% endfor
    if (own_channel < 0 || count == 0) return;
    Subtotal passing, &subtotal = kept ? kept[round] : passing;
    subtotal.turn_to(args, own_channel);
//% for term in totals.terms
    subtotal.add(args, ${ term.sum }, sum${ term.sum });
//% if term.has_variance
    subtotal.add_squares(args, ${ term.sum + 1 }, count, sum${ term.sum }, pivot${ term.sum }, spread${ term.sum });
//% endif
//% endfor
    passing.flush(args);
  });
}
