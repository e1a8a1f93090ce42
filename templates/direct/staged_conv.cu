//% import "load/halo.j2" as block with context
// A channels-last convolution of small groups, as direct_conv.cu has it, but through shared memory.
//
// A block stages the halo of its tile by cp.async, as [row][column][channel], for BLOCK_GROUPS whole groups
// and each of the PLANES under the filter. A thread then owns one patch of the tile, with groups fastest.
// There is one stage: other blocks on the SM compute while this one waits.
//% include "direct/patch.cuh"
${ block.declare("Pixels", kernel.halo, "a") }

constexpr int PATCHES_DOWN = ${ kernel.patches[0] }, PATCHES_ACROSS = ${ kernel.patches[1] }, GROUP_CHANNELS = ${ c.sizes[c.k_axes[-1]] };
constexpr int BLOCK_GROUPS = Pixels::CHANNELS / GROUP_CHANNELS, LANES = BLOCK_GROUPS / GROUPS, PLANES = ${ kernel.planes };
static_assert(LANES * PATCHES_DOWN * PATCHES_ACROSS == THREADS);

// Calls visit(plane, its first pixel, its halo) for each plane under the filter that is not padding.
template <class Visit>
inline void for_each_plane(const Arguments& args, Pixel origin, Visit visit) {
#pragma unroll 1
  for (Index plane = 0; plane < PLANES; ++plane)
    if (const Pixel first = origin + Images{args}.channel(plane * GROUP_CHANNELS); is_in_a_plane(args, first))
      visit(plane, first, Pixels{args, u32(shared_base() + plane * ${ kernel.halo.nbytes })});
}

inline void accumulate_plane(const Arguments& args, Pixels pixels, Index batch, Index plane, AccumulatorRow (&acc)[DOWN]) {
#pragma unroll 1
  for (Index channel = 0; channel < GROUP_CHANNELS; channel += CHANNELS) {
#pragma unroll ${ "" if unrolled else 1 }
    for (int y = 0; y < IMAGE_ROWS; ++y) {
      const Pixels row = pixels.from(y, 0, channel);
      Pack<float, VECTOR> segment[${ kernel.thread.segment.positions[-1] + 1 }];
//% for x in kernel.thread.segment.positions
      segment[${ x }] = row.load<VECTOR>(0, ${ x });
//% endfor
      add_image_row(args, acc, segment, y, batch, plane * GROUP_CHANNELS + channel);
    }
  }
}

KERNEL(THREADS, ${ kernel.resident }) staged_conv(const __grid_constant__ Arguments args) {
  Index index = blockIdx.x;
  Corner corner;
//% for name, count, step in kernel.order
  corner.${ name } = take(index, ${ count }) * ${ step };
//% endfor
  const Pixel origin = first_pixel(args, corner);
  pdl_sync();
  for_each_plane(args, origin, [](Index, Pixel first, Pixels halo) { halo.start(first[0], first[ROW], first[COLUMN]); });
  cp_async_commit();

  const int group = threadIdx.x % LANES * GROUPS, patch = threadIdx.x / LANES;
  const int p = patch / PATCHES_ACROSS * DOWN, q = patch % PATCHES_ACROSS * ACROSS;
  corner.batch += group, corner.down += p, corner.across += q;
  cp_async_wait<0>();
  __syncthreads();  // every thread's copies have landed, before any is read
  if (!Output::REDUCES && (corner.down >= ${ c.sizes.p } || corner.across >= ${ c.sizes.q })) return;

  AccumulatorRow acc[DOWN] = {};
  for_each_plane(args, origin, [&](Index plane, Pixel, Pixels halo) {
    accumulate_plane(args, halo.from(p * STRIDE_DOWN, q * STRIDE_ACROSS, group * GROUP_CHANNELS), corner.batch, plane, acc);
  });
  store_patch(args, corner, acc);
}
