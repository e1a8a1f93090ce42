// Keeps one pipe as busy as it can be: ROUNDS times, each thread adds to ACCUMULATORS independent accumulators.
//% if tensor
//% include "ptx/sm80.cuh"
//% endif
//% if hopper
//% include "ptx/sm90.cuh"
//% endif
using Element = ${ element.cuda };
using Accumulator = Widened<Element>;
constexpr int THREADS = ${ launch.threads }, ROUNDS = ${ rounds }, ACCUMULATORS = ${ sums };

inline void add_products(Accumulator (&acc)[ACCUMULATORS], Accumulator value) {
//% if hopper
  const u64 zeros = shared_base() / 16 | u64(1) << 16 | u64(64) << 32 | u64(1) << 62;  // a descriptor with the 128-byte swizzle
  wgmma_fence();
  wgmma<false, false>(Element{}, acc, zeros, zeros, true);
  wgmma_commit();
//% elif tensor and element.cuda == "double"
#pragma unroll
  for (int i = 0; i < ACCUMULATORS; i += 4) dmma(&acc[i], {value, value}, value);
//% elif tensor
  const u32 bits = bit_cast<u32>(value);
#pragma unroll
  for (int i = 0; i < ACCUMULATORS; i += 4) mma(Element{}, &acc[i], Pack<u32, 4>{bits, bits, bits, bits}, bits, bits);
//% else
#pragma unroll
  for (int i = 0; i < ACCUMULATORS; ++i) acc[i] = fma(acc[i], value, value);
//% endif
}

KERNEL(THREADS, 1) multiply(const __grid_constant__ Arguments args) {
  Accumulator acc[ACCUMULATORS], total = 0;
#pragma unroll
  for (int i = 0; i < ACCUMULATORS; ++i) acc[i] = threadIdx.x + i;
//% if hopper
  for (u32 i = 4 * threadIdx.x; i < ${ launch.shared_bytes }; i += 4 * THREADS) store_shared(shared_base() + i, 0u);
  fence_mbarrier_init();
  __syncthreads();  // the operands are zeroed before WGMMA reads them
//% endif
#pragma unroll 16
  for (int round = 0; round < ROUNDS; ++round) add_products(acc, args.value);
//% if hopper
  wgmma_wait<0>();
  for (Accumulator& sum : acc) fence_operand(sum);
//% endif
#pragma unroll
  for (int i = 0; i < ACCUMULATORS; ++i) total += acc[i];
  store_global(static_cast<Accumulator*>(args.out) + blockIdx.x * THREADS + threadIdx.x, total);
}
