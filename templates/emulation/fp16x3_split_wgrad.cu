// The pre-pass of FP16x3 for wgrad: x = scale * (high + low), as in fp16x3_split.cu. K runs over the
// pixels, so here each channel has a scale, from the norms that reduce.cu has found. In the copy, each
// 64 channels of a pixel are their 64 high halves and then their 64 low ones.
//
// A thread owns eight channels of one pixel, and LANES neighbouring threads take neighbouring pixels.
//% include "ptx/sm80.cuh"
//% include "prepass/source.cuh"
//% include "emulation/halves.cuh"
//% include "emulation/norms.cuh"

constexpr int THREADS = ${ launch.threads }, LANES = ${ lanes };

inline void tally(u32* of_channel) {
  if (*of_channel < MANY) atomicAdd(of_channel, 1u);
}

// Its speed goes with the loads in flight, so it keeps to the registers of an SM at full occupancy.
KERNEL(THREADS, ${ resident }) fp16x3_split_wgrad(const __grid_constant__ Arguments args) {
  const Source source{args};
  Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
  const Index lane = take(index, LANES), group = take(index, source.groups()), line = index * LANES + lane;
  pdl_sync();
  if (blockIdx.x == 0 && threadIdx.x == 0) store_global(args.flag, 0u);
  if (line >= source.lines()) return;

  Values values = source.load(line, group).lines[0];
  const Index pixels = ${ pixels }, first = line / pixels * source.columns();
  const Values unscaled = values;
  bool any_faint = false;
  auto is_faint = [&](int i) { return (fabs(values[i]) < FAINT) & (unscaled[i] != 0); };
#pragma unroll
  for (int i = 0; i < Source::GROUP; ++i) {
    values[i] *= inverse_scale_for(norms_at(args.norms, first + least(group * Source::GROUP + i, source.columns() - 1)).largest);
    any_faint |= is_faint(i);
  }
  Half* const high = static_cast<Half*>(args.target) + line * source.groups() * 16 + group / 8 * 128 + group % 8 * 8;
  store_halves(high, high + 64, values, 1, Dither(line * source.groups() + group));
  if (!any_faint) return;
#pragma unroll
  for (int i = 0; i < Source::GROUP; ++i)
    if (is_faint(i)) tally(static_cast<u32*>(args.tallies) + first + group * Source::GROUP + i);
}
