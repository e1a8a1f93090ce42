// Makes the records of the filters' slabs, and starts each pair of rows in the mode that its place allows.
//% include "winograd/transform.cuh"

KERNEL(THREADS, 4) transform_filters(const __grid_constant__ Arguments args) {
  const Records records{args};
  const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x;
  Index rest = thread / 32;
  const Index k_tile = take(rest, records.along_k()), index = take(rest, UNITS);
  const Transform transform{args, rest * Records::MN, k_tile, u32(index)};
  pdl_sync();
  for (Index pair = thread; pair < ${ pairs }; pair += gridDim.x * THREADS)
    store_global<u32>(mode_of(args, pair), pair == 0 || 2 * pair + 1 >= ${ rows } ? DIRECT : TRANSFORMED);
  if (rest >= records.along_mn()) return;

  const Unit<Source> taps[] = {transform.load({0, 0, 0}), transform.load({0, 0, 1}), transform.load({0, 0, 2})};
#pragma unroll
  for (u32 slab = 0; slab < FILTER_SLABS; ++slab)
    transform.store({0, 0, slab}, [&](int i, int j) { return filter_slab(slab, [&](u32 row) { return taps[row].value(i, j); }); });
}
