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

//% set is_double = dtype.label == "float64"
typedef ${ dtype.accumulator.cuda } Value;
typedef ${ "uint16_t" if dtype.is_half else "Value" } Element;
enum { LANES = VECTOR_BYTES / sizeof(Value) };
typedef Value Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef ${ "uint64_t" if is_double else "uint32_t" } Bits __attribute__((vector_size(VECTOR_BYTES)));
typedef Element Elements __attribute__((vector_size(LANES * sizeof(Element))));

INLINE Vector all(Value x) { return x - (Vector){0}; }
#define CHOOSE(condition, yes, no) (((Bits)(condition) & (Bits)(yes)) | (~(Bits)(condition) & (Bits)(no)))

// The maximum, which is `x` if `y` is NaN.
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

// exp(x) is 2^n exp(r), where r = x - n ln 2 is small enough for a short Taylor series. The power is
// 2^32 or 2^64 too large and the series as much too small, so that subnormal results come out right.
// In return, x must not pass HIGHEST.
//% if is_double
static const Value LOWEST = -746, HIGHEST = 600, LN2_HIGH = 0x1.62e42fee00000p-1, LN2_LOW = 0x1.a39ef35793c76p-33;
static const Value ROUNDER = 0x1.8p52 + 1023 + 64, SMALL = 0x1p-64;
enum { FRACTION_BITS = 52, DEGREE = 13 };
//% else
static const Value LOWEST = -104, HIGHEST = 60, LN2_HIGH = 0x1.62e4p-1, LN2_LOW = 0x1.7f7d1cp-20;
static const Value ROUNDER = 0x1.8p23 + 127 + 32, SMALL = 0x1p-32;
enum { FRACTION_BITS = 23, DEGREE = ${ 5 if dtype.is_half else 7 } };
//% endif

INLINE Vector exponential(Vector x) {
  static const double FACTORIALS[] = {1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};
  const Vector rounded = x * (Value)1.4426950408889634 + ROUNDER, n = rounded - ROUNDER;
  const Vector r = x - n * LN2_HIGH - n * LN2_LOW, power = (Vector)((Bits)rounded << FRACTION_BITS);
  Vector series = all(SMALL / FACTORIALS[DEGREE]);
#pragma GCC unroll 16
  for (int k = DEGREE - 1; k >= 0; --k) series = series * r + (Value)(SMALL / FACTORIALS[k]);
  return (Vector)CHOOSE(x < LOWEST, all(0), series * power);
}

// These four move `count` elements that are `stride` bytes apart, and may be misaligned.
INLINE Vector gather(const char* from, int64_t stride, int64_t count, Value padding) {
  Elements vector = narrow(all(padding));
#pragma GCC unroll 16
  for (int i = 0; i < LANES; ++i)
    if (i < count) {
      Element element;
      memcpy(&element, from + i * stride, sizeof element);
      vector[i] = element;
    }
  return widen(vector);
}

INLINE void scatter(char* to, int64_t stride, int64_t count, Elements vector) {
#pragma GCC unroll 16
  for (int i = 0; i < LANES; ++i)
    if (i < count) memcpy(to + i * stride, &(Element){vector[i]}, sizeof(Element));
}

// The vectors land `apart` from each other.
INLINE void load_run(Vector* to, int64_t apart, const char* from, int64_t stride, int64_t count, Value padding) {
  if (stride == sizeof(Element))
    for (Elements vector; count >= LANES; count -= LANES, from += sizeof vector, to += apart) memcpy(&vector, from, sizeof vector), *to = widen(vector);
  for (; count > 0; count -= LANES, from += LANES * stride, to += apart) *to = gather(from, stride, count, padding);
}

// `values` is an expression of `index`, which counts the vectors.
#define STORE_RUN(start, stride, count, index, values)                                          \
  {                                                                                             \
    char* const to = start;                                                                     \
    int64_t index = 0;                                                                          \
    for (const int64_t whole = stride == sizeof(Element) ? count / LANES : 0; index < whole; ++index) { \
      const Elements vector = narrow(values);                                                   \
      memcpy(to + index * sizeof vector, &vector, sizeof vector);                               \
    }                                                                                           \
    for (; index * LANES < count; ++index) scatter(to + index * LANES * stride, stride, count - index * LANES, narrow(values)); \
  }
