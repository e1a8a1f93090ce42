// Keeps one pipe as busy as it can be: ROUNDS times, each thread adds to SUMS independent sums.
//% if tensor
//% include "common/tensor_core.cuh"
//% endif
//% if hopper
//% include "common/hopper.cuh"
//% endif
using Element = ${ element.cuda };
using Sum = Widened<Element>;
constexpr int THREADS = ${ launch.threads }, ROUNDS = ${ rounds }, SUMS = ${ sums };

inline void add_products(Sum (&sums)[SUMS], Sum value) {
//% if hopper
  const u64 zeros = shared_base() / 16 | u64(1) << 16 | u64(64) << 32 | u64(1) << 62;  // lines of 128 bytes
  begin_products();
  wgmma<false, false>(Element{}, sums, zeros, zeros, true);
  commit_products();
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
  Sum sums[SUMS], total = 0;
#pragma unroll
  for (int i = 0; i < SUMS; ++i) sums[i] = threadIdx.x + i;
//% if hopper
  for (u32 i = 4 * threadIdx.x; i < ${ launch.shared_bytes }; i += 4 * THREADS) store_shared(shared_base() + i, 0u);
  publish_barriers();
  __syncthreads();  // the operands are zeros
//% endif
#pragma unroll 16
  for (int round = 0; round < ROUNDS; ++round) add_products(sums, args.value);
//% if hopper
  wait_for_products<0>();
  for (Sum& sum : sums) settle(sum);
//% endif
#pragma unroll
  for (int i = 0; i < SUMS; ++i) total += sums[i];
  store_global(static_cast<Sum*>(args.out) + blockIdx.x * THREADS + threadIdx.x, total);
}
