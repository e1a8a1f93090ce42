// What every kernel starts with: its integer types, its arguments, and the common functions.
using i8 = signed char;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using Offset = ${ "long long" if launch.wide else "int" };  // counts elements, and may be negative
using Index = ${ "u64" if launch.wide else "u32" };

struct Half { u16 bits; };
struct BFloat { u16 bits; };

// N elements that move as one.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T items[N];
  T& operator[](int i) { return items[i]; }
  const T& operator[](int i) const { return items[i]; }
};

struct alignas(64) TensorMap { u64 opaque[16]; };

struct Arguments {
//% for name, map in launch.maps.items()
  TensorMap ${ name };  // ${ map.array }
//% endfor
//% for name in launch.arrays
  void* ${ name };
//% endfor
//% for name, dtype in launch.scalars.items()
  ${ dtype.cuda } ${ name };
//% endfor
//% if sizes
  Offset sizes[${ sizes | length }];  // the dynamic sizes, which differ among the problems that share this kernel
//% endif
};

#define KERNEL(threads, blocks_per_multiprocessor) \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_multiprocessor)

#ifdef __CUDACC__  // A build for the CPU brings its own versions of these functions.
//% include "ptx/memory.cuh"
#endif
//% include "common/numbers.cuh"
//% include "common/place.cuh"
