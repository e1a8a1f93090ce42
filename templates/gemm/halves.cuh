// From eight float32 values to their high and low float16 halves.
//% include "gemm/scale.cuh"

using Values = Pack<float, 8>;

// Rounds up or down to 11 bits, so that the error's mean is 0. Rounding to nearest would give equal
// values equal errors, and those grow with the length of a sum instead of with its square root.
// The choices depend only on where a value is within its operand, so the same data gets the same bits.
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

inline void store_halves(Half* high_halves, Half* low_halves, const Values& values, float inverse_scale, Dither round) {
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
  store_global(high_halves, high), store_global(low_halves, low);
}
