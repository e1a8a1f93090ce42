// Makes the records of the images' slabs. It is launched twice: the second time does nothing but for the
// pairs of rows in which the first found a huge value.
//% include "winograd/transform.cuh"

KERNEL(THREADS, 3) transform_images(const __grid_constant__ Arguments args) {
  const Records records{args};
  Index rest = Index(blockIdx.x) * THREADS / 32 + threadIdx.x / 32;
  const Index index = take(rest, UNITS), pair = take(rest, ${ pairs }), k_tile = take(rest, records.along_k()) * Records::USES;
  const Transform transform{args, rest * Records::MN, k_tile, u32(index)};
  pdl_sync();
  if (rest >= records.along_mn() || index >= Unit<Source>::count(transform.window({pair}))) return;
  if (${ is_redo } && load_global<u32>(mode_of(args, pair)) != DIRECT_FROM_NOW) return;

  const Unit<Source> rows[] = {transform.load({pair, 0}), transform.load({pair, 1}), transform.load({pair, 2}), transform.load({pair, 3})};
  const bool is_direct = load_global<u32>(mode_of(args, pair)) != TRANSFORMED;
  bool is_tame = true;
#pragma unroll
  for (u32 slab = 0; slab < IMAGE_SLABS; ++slab) {
    if (is_direct && !is_input_row(args, Offset(2 * pair + slab) - 1)) continue;
    transform.store({pair, slab}, [&](int i, int j) {
      is_tame &= fabs(rows[slab].value(i, j)) < HUGE_VALUE;
      return image_slab(slab, is_direct, [&](u32 row) { return rows[row].value(i, j); });
    });
  }
  if (!is_tame && !is_direct) store_global<u32>(mode_of(args, pair), DIRECT_FROM_NOW);
}
