// Keeps one pipe as busy as it can be: ROUNDS times, each thread adds to SUMS independent sums.
//% if tensor
//% include "ptx/sm80.cuh"
//% endif
//% if hopper
//% include "ptx/sm90.cuh"
//% endif
using Element = ${ element.cuda };
using Accumulator = Widened<Element>;
constexpr int THREADS = ${ launch.threads }, ROUNDS = ${ rounds }, SUMS = ${ sums };

inline void add_products(Accumulator (&sums)[SUMS], Accumulator value) {
//% if hopper
  const u64 zeros = shared_base() / 16 | u64(1) << 16 | u64(64) << 32 | u64(1) << 62;  // lines of 128 bytes
  wgmma_fence();
  wgmma<false, false>(Element{}, sums, zeros, zeros, true);
  wgmma_commit();
//% elif tensor
  const u32 bits = bit_cast<u32>(value);
#pragma unroll
  for (int i = 0; i < SUMS; i += 4) mma(Element{}, &sums[i], Pack<u32, 4>{bits, bits, bits, bits}, bits, bits);
//% else
#pragma unroll
  for (int i = 0; i < SUMS; ++i) sums[i] = fma(sums[i], value, value);
//% endif
}

KERNEL(THREADS, 1) multiply(const __grid_constant__ Arguments args) {
  Accumulator sums[SUMS], total = 0;
#pragma unroll
  for (int i = 0; i < SUMS; ++i) sums[i] = threadIdx.x + i;
//% if hopper
  for (u32 i = 4 * threadIdx.x; i < ${ launch.shared_bytes }; i += 4 * THREADS) store_shared(shared_base() + i, 0u);
  fence_mbarrier_init();
  __syncthreads();  // the operands are zeros
//% endif
#pragma unroll 16
  for (int round = 0; round < ROUNDS; ++round) add_products(sums, args.value);
//% if hopper
  wgmma_wait<0>();
  for (Accumulator& sum : sums) fence_operand(sum);
//% endif
#pragma unroll
  for (int i = 0; i < SUMS; ++i) total += sums[i];
  store_global(static_cast<Accumulator*>(args.out) + blockIdx.x * THREADS + threadIdx.x, total);
}
