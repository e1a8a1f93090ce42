// What a rendered kernel needs to build for the CPU: CUDA's built-ins, and a version of each
// function that templates/common has in PTX. It comes ahead of the prelude, and so of u32 and its kin.
#pragma once
#include "hopper.h"
#include "linalg.h"
#include "machine.h"
#include "tensor_core.h"

#define __global__
#define __device__ __attribute__((visibility("protected")))  // so that a test can find a variable
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)

// CUDA's mathematical functions.

inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }

#define UNARY(name)                                          \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(fabs) UNARY(log) UNARY(log2) UNARY(sqrt)
UNARY(cbrt) UNARY(ceil) UNARY(expm1) UNARY(floor) UNARY(log10) UNARY(log1p) UNARY(rint) UNARY(trunc)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh)
#undef UNARY

#define BINARY(name)                                                     \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
BINARY(fmax) BINARY(fmin) BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(hypot) BINARY(pow)
#undef BINARY

#define UNFUSED(name, symbol)                                          \
  inline float __f##name##_rn(float x, float y) { return x symbol y; } \
  inline double __d##name##_rn(double x, double y) { return x symbol y; }
UNFUSED(add, +) UNFUSED(sub, -) UNFUSED(mul, *)
#undef UNFUSED

inline bool isfinite(float x) { return __builtin_isfinite(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }

// Each of the selector's four nibbles picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= ((selector >> 4 * i & 4 ? high : low) >> 8 * (selector >> 4 * i & 3) & 0xff) << 8 * i;
  return picked;
}

// CUDA's atomic functions. No other thread runs until this one waits.

#define ATOMIC(name, T, result)                                       \
  inline T name(T* address, T value) {                                \
    const T old = *static_cast<T*>(machine::writable(address, sizeof(T))); \
    return *address = result, old;                                    \
  }
ATOMIC(atomicAdd, unsigned, old + value) ATOMIC(atomicAdd, unsigned long long, old + value)
ATOMIC(atomicMax, unsigned, old < value ? value : old) ATOMIC(atomicMax, unsigned long long, old < value ? value : old)
#undef ATOMIC

// CUDA's functions of a block and of a warp.

inline void __syncthreads() { machine::synchronise_block(); }

template <class T>
const T* from_each_lane(unsigned mask, const T& value) {
  if (mask & (mask + 1)) machine::fail("a mask must name a warp's first lanes, unlike %#x", mask);
  if (!(mask >> threadIdx.x % machine::WARP & 1)) machine::fail("it is not in its own mask %#x", mask);
  return machine::warp_exchange(value, __builtin_popcount(mask));
}

inline void __syncwarp(unsigned mask = ~0u) { from_each_lane(mask, '\0'); }

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  if (!(mask >> lane % machine::WARP & 1)) machine::fail("it reads a lane that is not in the mask %#x", mask);
  return from_each_lane(mask, value)[lane % machine::WARP];
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flipped) {
  return __shfl_sync(mask, value, threadIdx.x ^ flipped);
}

inline bool __any_sync(unsigned mask, bool vote) {
  const bool* votes = from_each_lane(mask, vote);
  for (int lane = 0; lane < __builtin_popcount(mask); ++lane) vote |= votes[lane];
  return vote;
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const bool* votes = from_each_lane(mask, vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < __builtin_popcount(mask); ++lane) ballot |= unsigned(votes[lane]) << lane;
  return ballot;
}

inline bool __all_sync(unsigned mask, bool vote) { return !__any_sync(mask, !vote); }

inline unsigned __reduce_min_sync(unsigned mask, unsigned value) {
  const unsigned* values = from_each_lane(mask, value);
  for (int lane = 0; lane < __builtin_popcount(mask); ++lane) value = values[lane] < value ? values[lane] : value;
  return value;
}

// The functions of memory.cuh, in its order.

using machine::shared_base;

template <class T>
T read_bytes(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class To, class From>
To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  return read_bytes<To>(&from);
}

template <class Address>
Address opaque(Address address) { return address; }

inline void pdl_sync() {}
inline void pdl_trigger() {}

inline unsigned long long nanoseconds() {
  static unsigned long long now;
  return now += 1000;
}

template <class T>
T load_shared(unsigned from) { return read_bytes<T>(machine::shared(from, sizeof(T))); }

template <class T>
T load_shared_volatile(unsigned from) { return load_shared<T>(from); }

template <class T>
void store_shared(unsigned to, const T& value) {
  __builtin_memcpy(machine::shared(to, sizeof(T)), &value, sizeof(T));
}

template <class T>
T load_global(const void* from) { return read_bytes<T>(machine::readable(from, sizeof(T))); }

template <bool TO_L1>
void prefetch_global(const void* from) { machine::readable(from, 1); }

inline void add_global(double* to, double value) { *static_cast<double*>(machine::writable(to, sizeof value)) += value; }

inline unsigned load_with_prefetch(const void* from) { return load_global<unsigned>(from); }

template <class T>
void store_global(void* to, const T& value) {
  __builtin_memcpy(machine::writable(to, sizeof(T)), &value, sizeof(T));
}

template <int BYTES, bool CACHED = false>
void cp_async(unsigned to, const void* from, bool valid, bool wanted) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
  if (wanted) machine::start_copy(to, valid ? machine::readable(from, BYTES) : nullptr, BYTES);
}

using machine::cp_async_commit;

template <int PENDING>
void cp_async_wait() { machine::cp_async_wait(PENDING); }

inline float max_or_nan(float x, float y) { return x != x || x > y ? x : y; }
inline float min_or_nan(float x, float y) { return x != x || x < y ? x : y; }

using machine::float_to_bfloat;
using machine::float_to_half;
using machine::half_to_float;
