// The formats of numbers, and their rounding.
#include <math.h>

#include "internal.h"

namespace machine {
namespace {

constexpr unsigned TF32_BITS = ~0x1fffu;

template <class To, class From>
To with_bits_of(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

unsigned tf32_after_adding(unsigned bits, unsigned bias) {
  return (isnan(with_bits_of<float>(bits)) ? 0x7fffffff : bits + bias) & TF32_BITS;
}

const struct Halves {
  float values[1 << 16];

  Halves() {
    for (unsigned bits = 0; bits < 1 << 16; ++bits) {
      const int exponent = bits >> 10 & 31, fraction = bits & 1023;
      const float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                              : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                             : ldexpf(fraction, -24);
      values[bits] = bits >> 15 ? -magnitude : magnitude;
    }
  }
} halves;

}  // namespace

float half_to_float(unsigned short bits) { return halves.values[bits]; }

unsigned short float_to_half(float value) {
  if (value != value) return 0x7fff;
  const int sign = signbit(value) ? 0x8000 : 0;
  const float magnitude = fabsf(value);
  if (magnitude >= 65536) return sign | 0x7c00;
  const int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
  return sign | (((exponent + 14) << 10) + int(nearbyintf(ldexpf(magnitude, 10 - exponent))));
}

unsigned short float_to_bfloat(float value) {
  const unsigned bits = with_bits_of<unsigned>(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

unsigned round_to_tf32(unsigned bits) { return tf32_after_adding(bits, 0x1000); }
unsigned round_to_even_tf32(unsigned bits) { return tf32_after_adding(bits, 0xfff + (bits >> 13 & 1)); }

void decode(Format format, const void* from, unsigned bytes, double* to, unsigned step) {
  const auto* shorts = static_cast<const uint16_t*>(from);
  const auto* words = static_cast<const uint32_t*>(from);
  if (format == Format::HALF)
    for (unsigned i = 0; i < bytes / 2; ++i) to[i * step] = halves.values[shorts[i]];
  else if (format == Format::BFLOAT)
    for (unsigned i = 0; i < bytes / 2; ++i) to[i * step] = with_bits_of<float>(uint32_t(shorts[i]) << 16);
  else
    for (unsigned i = 0; i < bytes / 4; ++i) to[i * step] = with_bits_of<float>(words[i] & TF32_BITS);
}

// A sum that overflows becomes infinite all the same.
float round_toward_zero(double value) {
  const float nearest = value;
  const bool too_far = (fabs(double(nearest)) > fabs(value)) & (fabs(value) < 0x1p128);
  return with_bits_of<float>(with_bits_of<unsigned>(nearest) - too_far);
}

}  // namespace machine
