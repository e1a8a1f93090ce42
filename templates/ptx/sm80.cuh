// The tensor-core instructions of one warp. They need sm_80.
inline u32 lane() { return threadIdx.x % 32; }

#ifdef __CUDACC__

// Loads a word that no thread of this kernel writes, and has the L2 cache fetch the 256 bytes around it.
inline u32 load_with_prefetch(const void* from) {
  u32 word;
  asm volatile("ld.global.L2::256B.b32 %0, [%1];" : "=r"(word) : "l"(from));
  return word;
}

// Loads four matrices of 8 lines of 16 bytes. Lane 8 * m + l names line l of matrix m, and lane
// 4 * l + i gets word i of line l of each. Each matrix of 8 by 8 halves can be transposed on the way.
template <bool TRANSPOSED>
inline Pack<u32, 4> ldmatrix(u32 line) {
  Pack<u32, 4> v;
//% for transposed in (false, true)
  if constexpr (TRANSPOSED == ${ transposed })
    asm volatile("ldmatrix.sync.aligned.m8n8.x4${ ".trans" * transposed }.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "r"(line));
//% endfor
  return v;
}

// Stores four matrices, laid out as for ldmatrix. Needs sm_90.
template <bool TRANSPOSED>
inline void stmatrix(u32 line, Pack<u32, 4> v) {
//% for transposed in (false, true)
  if constexpr (TRANSPOSED == ${ transposed })
    asm volatile("stmatrix.sync.aligned.m8n8.x4${ ".trans" * transposed }.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(line), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]));
//% endfor
}

// Adds the product of M = 16 by N = 8, over 32 bytes of K, to four accumulators of each lane.
// The first argument gives the type of the operands, where float stands for TF32.
//% for type, shape, name in (("Half", "k16", "f16"), ("BFloat", "k16", "bf16"), ("float", "k8", "tf32"))
inline void mma(${ type }, float* acc, Pack<u32, 4> a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8${ shape }.row.col.f32.${ name }.${ name }.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
//% endfor

// The same in float64 (DMMA). Lane 4 * g + k has that k of rows g and g + 8 of A, and of column g of B.
// sm_80 has only the shape of 8 rows, with which sm_90 would reach half its rate.
inline void dmma(double* acc, Pack<double, 2> a, double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3]) : "d"(a[0]), "d"(a[1]), "d"(b));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+d"(acc[2 * i]), "+d"(acc[2 * i + 1]) : "d"(a[i]), "d"(b));
#endif
}

// Keeps the compiler from reading an accumulator any earlier, as ahead of the wait for it.
inline void fence_operand(float& accumulator) { asm volatile("" : "+f"(accumulator) :: "memory"); }

// Rounds to nearest, where a tensor core would truncate the last 13 bits.
inline u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bit_cast<float>(bits)));
  return bits;
}

// Rounds two values into one word, the first into its low half.
inline u32 narrow_pair(Half, float first, float second) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
}

inline Pack<float, 2> widen_pair(u32 halves) {
  Pack<float, 2> pair;
  asm("{.reg .f16 first, second; mov.b32 {first, second}, %2; cvt.f32.f16 %0, first; cvt.f32.f16 %1, second;}" : "=f"(pair[0]), "=f"(pair[1]) : "r"(halves));
  return pair;
}

inline u32 truncate_pair(float first, float second) {
  u32 bits;
  asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
}

inline u32 narrow_pair(BFloat, float first, float second) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
}

#endif
