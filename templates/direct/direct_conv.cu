//% import "direct/segment.j2" as segment with context
// Direct fprop or dgrad, with no shared memory, for groups with too few filters to fill a GEMM tile:
//     out[n, g, k, p, q] = sum over c, r, s of image[n, g, c, h(p, r), w(q, s)] * filter[g, k, c, r, s]
// Any layout will do, as all addresses come from walks.
//
// Each thread owns a patch. Neighbouring threads take whichever lie side by side, groups or pixels,
// and the L1 cache serves what their windows share.
//% include "direct/patch.cuh"
//% set down, across = c.a.bounds[-2:]
${ segment.declare("Segment", pixels, "a") }

inline void accumulate_patch(const Arguments& args, Corner corner, AccumulatorRow (&acc)[DOWN]) {
  const Pixel origin = first_pixel(args, corner);
#pragma unroll 1
  for (Index channel = 0; channel < ${ c.count(channel_axes) }; channel += CHANNELS) {
    const Pixel first = origin + Images{args}.channel(channel);
    if (!is_in_a_plane(args, first)) continue;
#pragma unroll ${ "" if unrolled else 1 }
    for (int y = 0; y < IMAGE_ROWS; ++y) {
      const bool inside = Index(first[ROW] + y) < Index(${ down.limit });
//% if skips_padding
      if (!inside) continue;
//% endif
      const Segment segment(args, first[0] + y * Offset(${ down.stride }), first[COLUMN], inside ? ${ across.limit } : 0);
      add_image_row(args, acc, segment.pixels, y, corner.batch, channel);
    }
  }
}

KERNEL(THREADS, ${ resident }) direct_conv(const __grid_constant__ Arguments args) {
  Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
  Corner corner;
//% for name, count, step in order
  corner.${ name } = /*% if loop.last %*/index/*% else %*/take(index, ${ count })/*% endif %*/ * ${ step };
//% endfor
  pdl_sync();
  const bool is_there = corner.image < ${ c.sizes.n };
  if (!is_there && !Output::REDUCES) return;

  AccumulatorRow acc[DOWN] = {};
  if (is_there) accumulate_patch(args, corner, acc);
  store_patch(args, corner, acc, is_there);
}
