// Memory access and conversion. Shared memory goes by 32-bit byte address, so that constant
// offsets become part of the instruction: indexing an array costs two integer instructions a load.

inline u32 shared_base() {
  extern __shared__ __align__(1024) char memory[];
  return __cvta_generic_to_shared(memory);
}

template <class To, class From>
inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Hides where an address came from, or the compiler would redo that work for each use.
template <class Address>
inline Address opaque(Address address) {
  if constexpr (sizeof(Address) == 8) asm volatile("" : "+l"(address));
  else asm volatile("" : "+r"(address));
  return address;
}

// Programmatic dependent launch (PDL). Call it before the kernel's first access to global memory. It
// waits for the kernels ahead in the stream, and lets the next one start as far as its own call.
inline void pdl_sync() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The second half of that alone, for a kernel that need not wait for the one before until its end.
inline void pdl_trigger() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

inline u64 nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// ptxas keeps volatile loads in their order, and does not put them off until just before their use.
template <class T>
inline T load_shared_volatile(u32 from) {
  static_assert(sizeof(T) == 16);
  Pack<float, 4> v;
  asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "r"(from));
  return bit_cast<T>(v);
}

template <class T>
inline T load_shared(u32 from) {
  if constexpr (sizeof(T) == 16) {
    Pack<u32, 4> v;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "r"(from));
    return bit_cast<T>(v);
  } else if constexpr (sizeof(T) == 8) {
    Pack<u32, 2> v;
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(v[0]), "=r"(v[1]) : "r"(from));
    return bit_cast<T>(v);
  } else if constexpr (sizeof(T) == 4) {
    u32 v;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(v) : "r"(from));
    return bit_cast<T>(v);
  } else if constexpr (sizeof(T) == 2) {
    u16 v;
    asm volatile("ld.shared.b16 %0, [%1];" : "=h"(v) : "r"(from));
    return bit_cast<T>(v);
  } else {
    u32 v;
    asm volatile("ld.shared.u8 %0, [%1];" : "=r"(v) : "r"(from));
    return bit_cast<T>(u8(v));
  }
}

template <class T>
inline void store_shared(u32 to, const T& value) {
  if constexpr (sizeof(T) == 16) {
    const auto v = bit_cast<Pack<u32, 4>>(value);
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "r"(to), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]));
  } else if constexpr (sizeof(T) == 8) {
    const auto v = bit_cast<Pack<u32, 2>>(value);
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" :: "r"(to), "r"(v[0]), "r"(v[1]));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("st.shared.b32 [%0], %1;" :: "r"(to), "r"(bit_cast<u32>(value)));
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("st.shared.b16 [%0], %1;" :: "r"(to), "h"(bit_cast<u16>(value)));
  } else {
    asm volatile("st.shared.b8 [%0], %1;" :: "r"(to), "r"(u32(bit_cast<u8>(value))));
  }
}

// The compiler may move a read-only load (__ldg) anywhere: ahead of stores, but also ahead of
// `pdl_sync`. So GPUs with PDL, where a kernel starts while others still write, make plain loads.
template <class Word>
inline Word load_word(const void* from) {
#if __CUDA_ARCH__ >= 900
  __builtin_assume(__isGlobal(from));
  return *static_cast<const Word*>(from);
#else
  return __ldg(static_cast<const Word*>(from));
#endif
}

// Loads data that no other thread of this kernel writes.
template <class T>
inline T load_global(const void* from) {
  if constexpr (sizeof(T) == 16) return bit_cast<T>(load_word<uint4>(from));
  else if constexpr (sizeof(T) == 8) return bit_cast<T>(load_word<uint2>(from));
  else if constexpr (sizeof(T) == 4) return bit_cast<T>(load_word<u32>(from));
  else if constexpr (sizeof(T) == 2) return bit_cast<T>(load_word<u16>(from));
  else return bit_cast<T>(load_word<u8>(from));
}

template <bool TO_L1>
inline void prefetch_global(const void* from) {
  if constexpr (TO_L1) asm volatile("prefetch.global.L1 [%0];" :: "l"(from));
  else asm volatile("prefetch.global.L2 [%0];" :: "l"(from));
}

inline void add_global(double* to, double value) { asm volatile("red.global.add.f64 [%0], %1;" :: "l"(to), "d"(value)); }

template <class T>
inline void store_global(void* to, const T& value) {
  __builtin_assume(__isGlobal(to));
  if constexpr (sizeof(T) == 16) *static_cast<uint4*>(to) = bit_cast<uint4>(value);
  else if constexpr (sizeof(T) == 8) *static_cast<uint2*>(to) = bit_cast<uint2>(value);
  else if constexpr (sizeof(T) == 4) *static_cast<u32*>(to) = bit_cast<u32>(value);
  else if constexpr (sizeof(T) == 2) *static_cast<u16*>(to) = bit_cast<u16>(value);
  else *static_cast<u8*>(to) = bit_cast<u8>(value);
}

// If `wanted`, starts a copy of 4, 8 or 16 bytes to shared memory: from `from` if that is `valid`,
// and of zeros if not. Those of 16 bytes go around the L1 cache unless CACHED. Needs sm_80.
template <int BYTES, bool CACHED = false>
inline void cp_async(u32 to, const void* from, bool valid, bool wanted) {
  if constexpr (BYTES == 16 && !CACHED)
    asm volatile("{.reg .pred zeros, go; setp.eq.u32 zeros, %2, 0; setp.ne.u32 go, %3, 0;"
                 " @go cp.async.cg.shared.global [%0], [%1], 16, zeros;}"
                 :: "r"(to), "l"(from), "r"(u32(valid)), "r"(u32(wanted)));
  else
    asm volatile("{.reg .pred zeros, go; setp.eq.u32 zeros, %2, 0; setp.ne.u32 go, %3, 0;"
                 " @go cp.async.ca.shared.global [%0], [%1], %4, zeros;}"
                 :: "r"(to), "l"(from), "r"(u32(valid)), "r"(u32(wanted)), "n"(BYTES));
}

// Makes one group of the copies that this thread has started since the last call.
inline void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits for all of this thread's groups of copies but the latest PENDING.
template <int PENDING>
inline void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING));
#endif
}

//% for name, symbol in (("max", ">"), ("min", "<"))
inline float ${ name }_or_nan(float x, float y) {
#if __CUDA_ARCH__ >= 800
  asm("${ name }.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(x), "f"(y));
  return x;
#else
  return x ${ symbol } y || x != x ? x : y;
#endif
}

//% endfor
inline float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline u16 float_to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

inline u16 float_to_bfloat(float value) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const u32 bits = bit_cast<u32>(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
