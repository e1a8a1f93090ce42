// Conversions between an element type and its accumulator type.
inline float widen(Half x) { return half_to_float(x.bits); }
inline float widen(BFloat x) { return bit_cast<float>(u32(x.bits) << 16); }
template <class T>
inline T widen(T x) { return x; }

template <class T>
using Widened = decltype(widen(T{}));

template <class T>
inline T narrow(Widened<T> x) { return x; }
template <>
inline Half narrow<Half>(float x) { return {float_to_half(x)}; }
template <>
inline BFloat narrow<BFloat>(float x) { return {float_to_bfloat(x)}; }

template <class T>
constexpr T least(T x, T y) { return x < y ? x : y; }
template <class T>
constexpr T ceil_div(T x, T y) { return (x + y - 1) / y; }

template <int VALUE>
struct Constant {
  constexpr operator int() const { return VALUE; }
};

// Calls visit(0) to visit(COUNT - 1), for a body that is too long for `#pragma unroll`.
template <int COUNT, class Visit>
inline void unrolled(Visit visit) {
  if constexpr (COUNT > 0) unrolled<COUNT - 1>(visit), visit(Constant<COUNT - 1>{});
}

template <class T, int N>
inline Pack<Widened<T>, N> widened(Pack<T, N> values) {
  Pack<Widened<T>, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = widen(values[i]);
  return result;
}

// Widens in one instruction an element, where the compiler would first take each word apart.
template <int N>
inline Pack<float, N> widened(Pack<BFloat, N> values) {
  if constexpr (N == 1) return {widen(values[0])};
  else {
    const auto words = bit_cast<Pack<u32, N / 2>>(values);
    Pack<float, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] = bit_cast<float>(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
    return result;
  }
}
