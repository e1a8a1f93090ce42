// Vectors as wide as the CPU's, in the extensions of GCC and Clang, and their conversions.
#include <stdint.h>
#include <string.h>

#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define INLINE static inline __attribute__((always_inline))

//% set is_double = dtype.itemsize == 8
typedef ${ dtype.accumulator.cuda } Value;
typedef ${ "uint16_t" if dtype.itemsize == 2 else "Value" } Element;
enum { LANES = VECTOR_BYTES / sizeof(Value) };
typedef Value Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef ${ "uint64_t" if is_double else "uint32_t" } Bits __attribute__((vector_size(VECTOR_BYTES)));
typedef Element Elements __attribute__((vector_size(LANES * sizeof(Element))));

INLINE Vector all(Value x) { return x - (Vector){0}; }
#define CHOOSE(condition, yes, no) (((Bits)(condition) & (Bits)(yes)) | (~(Bits)(condition) & (Bits)(no)))

// It is `x` if `y` is NaN.
INLINE Vector larger(Vector x, Vector y) { return (Vector)CHOOSE(y > x, y, x); }

//% if dtype.label == "bfloat16"
INLINE Vector widen(Elements x) { return (Vector)(__builtin_convertvector(x, Bits) << 16); }

INLINE Elements narrow(Vector x) {
  const Bits bits = (Bits)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector(CHOOSE(x == x, rounded, bits | 0x400000) >> 16, Elements);
}
//% elif dtype.label == "float16"
// The exponents' biases differ by 112. Adding a power of two aligns a subnormal's bits.
INLINE Vector widen(Elements x) {
  const Bits bits = __builtin_convertvector(x, Bits), moved = ((bits & 0x7fff) << 13) + (112 << 23);
  const Vector subnormal = (Vector)(moved + (1 << 23)) - 0x1p-14f, normal = (Vector)moved;
  const Bits finite = CHOOSE(normal < 0x1p-14f, subnormal, normal);
  return (Vector)(CHOOSE(normal < 0x1p16f, finite, moved | 0x7f800000) | (bits & 0x8000) << 16);
}

INLINE Elements narrow(Vector x) {
  const Bits bits = (Bits)x & 0x7fffffff, none = {0};
  const Vector size = (Vector)bits;
  const Bits subnormal = (Bits)(size + 0.5f) - (Bits)all(0.5f);
  const Bits normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  const Bits finite = CHOOSE(size < 0x1p-14f, subnormal, normal), other = CHOOSE(x == x, none + 0x7c00, none + 0x7e00);
  return __builtin_convertvector(CHOOSE(size < 0x1p16f, finite, other) | ((Bits)x >> 16 & 0x8000), Elements);
}
//% else
INLINE Vector widen(Elements x) { return x; }
INLINE Elements narrow(Vector x) { return x; }
//% endif

// exp(x) is 2^n exp(r), where r = x - n ln 2 is small enough for a short Taylor series. The power
// is applied in two halves, so that subnormal results come out right.
INLINE Vector exponential(Vector x) {
//% if is_double
  const Value LOWEST = -746, HIGHEST = 710, LN2_HIGH = 0x1.62e42fee00000p-1, LN2_LOW = 0x1.a39ef35793c76p-33, ROUNDER = 0x1.8p52;
  enum { FRACTION = 52, BIAS = 1023, DEGREE = 13 };
//% else
  const Value LOWEST = -104, HIGHEST = 89, LN2_HIGH = 0x1.62e4p-1f, LN2_LOW = 0x1.7f7d1cp-20f, ROUNDER = 0x1.8p23f;
  enum { FRACTION = 23, BIAS = 127, DEGREE = ${ 5 if dtype.itemsize == 2 else 7 } };
//% endif
  const Bits vanishes = (Bits)(x < LOWEST);  // Some CPUs are slow to underflow.
  x = (Vector)((Bits)x & ~vanishes);
//% if gradient
  x = (Vector)CHOOSE(x > HIGHEST, all(HIGHEST), x);
//% else
  (void)HIGHEST;  // No x is positive.
//% endif
  const Vector rounded = x * (Value)1.4426950408889634 + ROUNDER, n = rounded - ROUNDER;
  const Vector r = x - n * LN2_HIGH - n * LN2_LOW;
  static const double FACTORIALS[] = {1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};
  Vector series = all(1 / FACTORIALS[DEGREE]);
#pragma GCC unroll 16
  for (int k = DEGREE - 1; k >= 0; --k) series = series * r + (Value)(1 / FACTORIALS[k]);
  const Bits both = (Bits)rounded - (Bits)all(ROUNDER - 2 * BIAS), half = both >> 1;
  return (Vector)((Bits)(series * (Vector)(half << FRACTION) * (Vector)((both - half) << FRACTION)) & ~vanishes);
}

// These two move `count` elements that are `stride` bytes apart, of which a vector takes LANES.
INLINE Vector load(const char* from, int64_t stride, int64_t count, Value padding) {
  Elements vector;
  if (count >= LANES && stride == sizeof(Element)) return memcpy(&vector, from, sizeof vector), widen(vector);
  vector = narrow(all(padding));
  for (int i = 0; i < LANES; ++i)
    if (i < count) {
      Element element;
      memcpy(&element, from + i * stride, sizeof element);
      vector[i] = element;
    }
  return widen(vector);
}

INLINE void store(char* to, int64_t stride, int64_t count, Vector values) {
  const Elements vector = narrow(values);
  if (count >= LANES && stride == sizeof(Element)) memcpy(to, &vector, sizeof vector);
  else
    for (int i = 0; i < LANES; ++i)
      if (i < count) memcpy(to + i * stride, &(Element){vector[i]}, sizeof(Element));
}
