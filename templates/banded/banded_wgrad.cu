//% import "common/walk.j2" as walk with context
// Depthwise wgrad at stride 1, on tensor cores, in any layout. It is a correlation too, whose taps are dy:
//     dw[r, s] = sum over n, p, q of x[n, r + p - padding, s + q - padding] * dy[n, p, q]
// A warp owns a channel. Each of `split_k` blocks takes its turns at the boxes of dy, and leaves
// partials as [g][r][s] for reduce.cu.
//% include "banded/mainloop.cuh"
static_assert(WARPS == CHANNELS);

// Calls visit(corner) for each box of dy that a split takes.
template <class Visit>
inline void for_each_box(const Arguments& args, Index split, Offset channel, Visit visit) {
#pragma unroll 1
  for (Index box = split; box < ${ kernel.boxes }; box += ${ kernel.split_k }) {
    Index index = box;
    visit(Cell{channel} + take_corner(index, ${ walk.place(kernel.taps.counts._replace(channel=1)) }, Taps{args}.extent()));
  }
}

KERNEL(THREADS, ${ kernel.resident }) banded_wgrad(const __grid_constant__ Arguments args) {
  Index split = blockIdx.x;
  const Cell corner = take_corner(split, ${ walk.place(kernel.results.counts) }, Results{args}.extent());
  const u32 own = plane(args, warp());
  pdl_sync();

  Accumulators acc = {};
  bool is_sound = true;
  for_each_box(args, split, corner.channel, [&](Cell first_tap) {
    const Halo halo(args, first_tap + Cell{0, 0, corner.row, corner.column});
    __syncthreads();  // every warp has read the last box
    stage_operands(args, halo, first_tap);
    __syncthreads();  // every plane is staged
    is_sound &= multiply(args, acc, own, halo);
  });

  stash(args, acc, is_sound, own, corner + Cell{warp()}, [&](Cell at) {
    float sum = 0;
    for_each_box(args, split, at.channel, [&](Cell first_tap) {
      if (sum == sum) sum += direct_sum(args, at, first_tap);
    });
    return sum;
  });
  float* const partials = static_cast<float*>(args.partials) + split * ${ c.fixed("g", "r", "s") };
  for_each_result(Results{args}, own, corner + Cell{warp()}, [&](Cell at, u32 address) {
    store_global(partials + at.dot(${ walk.place(kernel.results.array.strides) }), load_shared<float>(address));
  });
}
