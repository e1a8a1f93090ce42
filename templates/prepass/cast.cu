// Copies elements into another type. A thread takes ITEMS of them, a block's width apart.
constexpr int THREADS = ${ launch.threads }, ITEMS = ${ items };

KERNEL(THREADS, 1) cast(const __grid_constant__ Arguments args) {
  using From = ${ source.cuda };
  using To = ${ target.cuda };
  const Index first = Index(blockIdx.x) * THREADS * ITEMS + threadIdx.x, count = ${ count };
  pdl_sync();

  From values[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) values[i] = load_global<From>(static_cast<const From*>(args.x) + least(first + i * THREADS, count - 1));
#pragma unroll
  for (int i = 0; i < ITEMS; ++i)
    if (first + i * THREADS < count) store_global(static_cast<To*>(args.out) + first + i * THREADS, narrow<To>(widen(values[i])));
}
