// Splits eight float32 values into their high and low float16 halves.
//% include "emulation/scale.cuh"
//% include "emulation/dither.cuh"

using Values = Pack<float, 8>;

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
