// Copies elements into another type.
constexpr int THREADS = ${ launch.threads };

KERNEL(THREADS, 1) cast(const __grid_constant__ Arguments args) {
  using From = ${ source.cuda };
  using To = ${ target.cuda };
  const Index i = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (i < Index(${ count })) store_global(static_cast<To*>(args.out) + i, narrow<To>(widen(load_global<From>(static_cast<const From*>(args.x) + i))));
}
