// A version of each function of templates/ptx/sm80.cuh. The prelude's types are not yet
// complete here, so whatever takes one by value is a template.
#pragma once
#include "machine.h"

struct Half;
struct BFloat;
template <class T, int N>
struct Pack;

#pragma GCC visibility push(default)
namespace machine {

enum class Format { HALF, BFLOAT, TF32 };

constexpr Format format_of(const Half*) { return Format::HALF; }
constexpr Format format_of(const BFloat*) { return Format::BFLOAT; }
constexpr Format format_of(const float*) { return Format::TF32; }

// Each of these happens for the whole warp at once, when its last lane comes.
void ldmatrix(unsigned line, unsigned* words, bool transposed);
void stmatrix(unsigned line, unsigned* words, bool transposed);
void mma(Format format, float* sums, const unsigned* a, unsigned b0, unsigned b1);
void dmma(double* sums, const double* a, double b);

unsigned round_to_tf32(unsigned bits);

}  // namespace machine
#pragma GCC visibility pop

template <bool TRANSPOSED, class Words = Pack<unsigned, 4>>
Words ldmatrix(unsigned line) {
  Words v;
  machine::ldmatrix(line, v.items, TRANSPOSED);
  return v;
}

template <bool TRANSPOSED, class Words = Pack<unsigned, 4>>
void stmatrix(unsigned line, Words v) {
  static_assert(sizeof v == 16);
  machine::stmatrix(line, v.items, TRANSPOSED);
}

template <class Element, class Words = Pack<unsigned, 4>>
void mma(Element element, float* sums, Words a, unsigned b0, unsigned b1) {
  static_assert(sizeof a == 16);
  machine::mma(machine::format_of(&element), sums, a.items, b0, b1);
}

template <class Pair = Pack<double, 2>>
void dmma(double* sums, Pair a, double b) {
  static_assert(sizeof a == 16);
  machine::dmma(sums, a.items, b);
}

using machine::round_to_tf32;

template <class Pair = Pack<float, 2>>
Pair widen_pair(unsigned halves) { return {machine::half_to_float(halves), machine::half_to_float(halves >> 16)}; }

inline unsigned truncate_pair(float first, float second) {
  auto truncated = [](float x) -> unsigned {
    const unsigned short nearest = machine::float_to_half(x);
    return nearest - (__builtin_fabsf(machine::half_to_float(nearest)) > __builtin_fabsf(x));
  };
  return truncated(first) | truncated(second) << 16;
}

template <class Element>
unsigned narrow_pair(Element element, float first, float second) {
  static_assert(sizeof element == 2);
  const bool half = machine::format_of(&element) == machine::Format::HALF;
  const auto narrow = half ? machine::float_to_half : machine::float_to_bfloat;
  return narrow(first) | unsigned(narrow(second)) << 16;
}
