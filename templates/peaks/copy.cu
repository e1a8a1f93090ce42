// Copies the first half of a buffer to its second half, with several vectors a thread in flight.
constexpr int THREADS = ${ launch.threads }, VECTORS = ${ vectors };
using Vector = Pack<u32, 4>;

KERNEL(THREADS, 1) copy(const __grid_constant__ Arguments args) {
  Vector* const first = static_cast<Vector*>(args.out) + blockIdx.x * THREADS * VECTORS + threadIdx.x;
  Vector held[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) held[i] = load_global<Vector>(first + i * THREADS);
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) store_global(first + (${ launch.blocks } * VECTORS + i) * THREADS, held[i]);
}
