// Turns float32 into pairs of float16: x = scale * (high + low), to 21 bits or more. In the copy, each 32
// columns of a line are their 32 high halves and then their 32 low ones.
//
// A set of TAPS lines (a pixel, or a filter) shares its scale, the power of two that brings its
// largest value to [2^14, 2^15). A value under 2^-3 is then faint: its low half is denormal, and
// it may be off by up to 2^-25. The sum of those errors is the set's slack, for guard.cuh to weigh.
//
// WORKERS threads share a set, eight columns at a time. LANES neighbouring sets alternate among
// the threads, which makes whole sectors of a source that is contiguous from line to line.
//% include "common/tensor_core.cuh"
//% include "gemm/source.cuh"
//% include "gemm/team.cuh"

constexpr int HELD = ${ held };  // a thread's groups, if they fit its registers; with 0, it reads them twice
constexpr bool TAPS_FIRST = ${ source.transposes };
using Values = Pack<float, Source::GROUP>;

// Rounds up or down to 11 bits, so that the error's mean is 0. Rounding to nearest would give equal
// values equal errors, and those grow with the length of a sum instead of with its square root.
// The choices depend only on where a value is within its set, so the same data gets the same bits.
struct Dither {
  u32 state;

  explicit Dither(u32 seed) : state(seed * 0x9e3779b9u + ${ salt }u) {
    state = (state ^ state >> 16) * 0x85ebca6bu;
    state = (state ^ state >> 13) * 0xc2b2ae35u;
  }

  float operator()(float x) {
    state = state * 747796405u + 2891336453u;
    const float share_of_a_step = bit_cast<float>(state >> 19 | bit_cast<u32>(1.0f)) - 1;
    const float leading_bit = bit_cast<float>(bit_cast<u32>(x) & 0xff800000);
    return bit_cast<float>(bit_cast<u32>(fma(leading_bit, share_of_a_step, x)) & ~0x1fffu);
  }
};

// Stores the halves of eight values.
inline void store_halves(Half* block, const Values& values, float inverse_scale, Dither round) {
  auto rounded_pair = [&](float even, float odd) {
    const float first = round(even);
    return narrow_pair(Half{}, first, round(odd));
  };
  Pack<u32, 4> high, low;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float even = values[2 * i] * inverse_scale, odd = values[2 * i + 1] * inverse_scale;
    high[i] = rounded_pair(even, odd);
    low[i] = rounded_pair(even - half_to_float(high[i]), odd - half_to_float(high[i] >> 16));
  }
  store_global(block, high), store_global(block + 32, low);
}

KERNEL(THREADS, 1) split(const __grid_constant__ Arguments args) {
  const Source source{args};
  const Index taps = ${ taps }, items = taps * source.groups(), sets = source.lines() / taps;
  const Index set = line_of(blockIdx.x);

  // Calls visit(pass, line, group) for each of this thread's groups.
  auto for_each_group = [&](auto visit) {
#pragma unroll ${ held or 4 }
    for (Index pass = 0; pass < (HELD ? HELD : ceil_div<Index>(items, WORKERS)); ++pass) {
      const Index item = pass * WORKERS + worker();
      const Index tap = TAPS_FIRST ? item % taps : item / source.groups();
      const Index group = TAPS_FIRST ? item / taps : item % source.groups();
      if (set < sets && item < items) visit(pass, taps == 1 ? set : set * taps + tap, group);
    }
  };

  follow_earlier_kernels();
  if (blockIdx.x == 0 && threadIdx.x == 0) store_global(args.flag, 0u);
  Values held[HELD ? HELD : 1] = {};
  float largest = 0;
  auto weigh = [&](const Values& values) {
#pragma unroll
    for (int i = 0; i < Source::GROUP; ++i) largest = fmax(largest, fabs(values[i]));
  };
  for_each_group([&](Index pass, Index line, Index group) {
    if constexpr (HELD) held[pass] = source.load(line, group).lines[0];
    else weigh(source.load(line, group).lines[0]);
  });
#pragma unroll
  for (int pass = 0; pass < HELD; ++pass) weigh(held[pass]);
  largest = over_workers(largest, [](float x, float y) { return fmax(x, y); });

  // A set below 2^-100 gets the scale of one there, so that no sum that counts can underflow.
  const u32 exponent = bit_cast<u32>(fmax(largest, 0x1p-100f)) >> 23;
  const float scale = bit_cast<float>(exponent - 14 << 23), inverse_scale = bit_cast<float>(268 - exponent << 23);
  float slack = 0;
  for_each_group([&](Index pass, Index line, Index group) {
    const Values values = HELD ? held[HELD ? pass : 0] : source.load(line, group).lines[0];
    store_halves(static_cast<Half*>(args.target) + line * source.groups() * 16 + group / 4 * 64 + group % 4 * 8, values,
                 inverse_scale, Dither(group * taps + line % taps));
#pragma unroll
    for (int i = 0; i < Source::GROUP; ++i)
      if (fabs(values[i]) < scale * 0x1p-3f) slack += fmin(fabs(values[i]), scale * 0x1p-25f);
  });
  slack = sum_over_workers(slack);
  if (worker() == 0 && set < sets) store_global(static_cast<Pack<float, 2>*>(args.scales) + set, Pack<float, 2>{largest ? scale : 0, slack});
}
