// A filter with a thread for each result, which reads its window straight from the image. All sizes
// and the boundary are arguments, so one kernel serves all small arrays of its types and rank.
//% include "stencil/arithmetic.cuh"
//% include "stencil/boundary.cuh"
//% include "stencil/result.cuh"
constexpr int THREADS = ${ launch.threads };

struct Window {
  const Arguments& args;
  Site first;

  Index taps() const { return ${ c.k }; }
  Weight weight(Index tap) const { return load_weight(args, Filters{args}.tap(tap)[0]); }
  Pixel pixel(Index tap) const {
    Site at = first + Images{args}.tap(tap);
    return bring_inside(args, at) ? to_pixel(load_global<StoredPixel>(address(args, at[0]))) : fill(args);
  }
};

inline void add_taps(Sum& sum, Window window, Index first, Index end) {
#pragma unroll 4
  for (Index tap = first; tap < end; ++tap) accumulate(sum, window.pixel(tap), window.weight(tap));
}

//% if arithmetic.order == "line"
// 1 for a symmetric filter of odd length, -1 for an antisymmetric one, and else 0. A whole warp calls it.
inline int symmetry(Window window) {
  const Index taps = window.taps();
  bool is_even = taps % 2, is_odd = taps % 2;
  for (Index tap = threadIdx.x % 32; tap < taps / 2; tap += 32) {
    const Real left = window.weight(tap)[0], right = window.weight(taps - 1 - tap)[0];
    is_even &= !(fabs(left - right) > ${ epsilon });
    is_odd &= !(fabs(left + right) > ${ epsilon });
  }
  return __all_sync(~0u, is_even) ? 1 : -int(__all_sync(~0u, is_odd));
}

// A filter with a symmetry starts at its centre, and then takes its taps in pairs, from the ends inward.
// Any other starts with its last tap.
inline Sum sum_of(Window window) {
  const int sign = symmetry(window);
  const Index last = window.taps() - 1, start = sign ? last / 2 : last;
  Sum sum{};
  add_taps(sum, window, start, start + 1);
  if (!sign) return add_taps(sum, window, 0, last), sum;
#pragma unroll 4
  for (Index tap = 0; tap < start; ++tap)
    accumulate(sum, {fma(Real(sign), window.pixel(last - tap)[0], window.pixel(tap)[0])}, window.weight(tap));
  return sum;
}
//% else
inline Sum sum_of(Window window) {
  Sum sum{};
  add_taps(sum, window, 0, window.taps());
  return sum;
}
//% endif

KERNEL(THREADS, 1) plain_filter(const __grid_constant__ Arguments args) {
  const Index count = ${ c.m }, index = Index(blockIdx.x) * THREADS + threadIdx.x;
  pdl_sync();
  const Sum sum = sum_of(Window{args, Images{args}.result(least(index, count - 1))});
  if (index < count) store_global(static_cast<Result*>(args.out) + Results{args}.result(index)[0], to_result(sum));
}
