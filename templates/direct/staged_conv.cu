//% import "load/halo.j2" as block with context
// A channels-last convolution of small groups, as direct_conv.cu has it, but through shared memory.
//
// A block of threads stages the pixels under its tile, for a slab of whole groups. A thread then owns
// one patch of the tile. Other blocks on the multiprocessor compute while this one waits.
//% include "direct/patch.cuh"
${ block.declare("Pixels", staged, "a") }

constexpr int PATCHES_DOWN = ${ patches[0] }, PATCHES_ACROSS = ${ patches[1] }, GROUP_CHANNELS = ${ c.sizes[c.k_axes[-1]] };
constexpr int SLAB_GROUPS = Pixels::CHANNELS / GROUP_CHANNELS, LANES = SLAB_GROUPS / GROUPS;
static_assert(LANES * PATCHES_DOWN * PATCHES_ACROSS == THREADS);

inline void sum_patch(const Arguments& args, Pixels pixels, Index batch, AccumulatorRow (&acc)[DOWN]) {
#pragma unroll 1
  for (Index channel = 0; channel < GROUP_CHANNELS; channel += CHANNELS) {
#pragma unroll ${ "" if unrolled else 1 }
    for (int y = 0; y < IMAGE_ROWS; ++y) {
      const Pixels row = pixels.from(y, 0, channel);
      Pack<float, VECTOR> segment[${ positions[-1] + 1 }];
//% for x in positions
      segment[${ x }] = row.load<VECTOR>(0, ${ x });
//% endfor
      add_image_row(args, acc, segment, y, batch, channel);
    }
  }
}

KERNEL(THREADS, ${ resident }) staged_conv(const __grid_constant__ Arguments args) {
  Index index = blockIdx.x;
  Corner corner;
//% for name, count, step in order
  corner.${ name } = take(index, ${ count }) * ${ step };
//% endfor
  const auto first = first_pixel(args, corner);
  pdl_sync();
  Pixels{args, shared_base()}.start(first[0], first[1], first[2]), cp_async_commit();

  const int group = threadIdx.x % LANES * GROUPS, patch = threadIdx.x / LANES;
  const int p = patch / PATCHES_ACROSS * DOWN, q = patch % PATCHES_ACROSS * ACROSS;
  corner.batch += group, corner.down += p, corner.across += q;
  cp_async_wait<0>();
  __syncthreads();  // the pixels are there
  if (corner.down >= ${ c.sizes.p } || corner.across >= ${ c.sizes.q }) return;

  AccumulatorRow acc[DOWN] = {};
  sum_patch(args, Pixels{args, shared_base()}.from(p * STRIDE_DOWN, q * STRIDE_ACROSS, group * GROUP_CHANNELS), corner.batch, acc);
  store_patch(args, corner, acc);
}
