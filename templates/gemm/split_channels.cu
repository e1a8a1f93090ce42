// Splits float32 as split.cu does, for a weight gradient. Its sums run over the pixels, so here each
// channel has a scale, from the norms that reduce.cu has found. In the copy, each 64 channels of a
// pixel are their 64 high halves and then their 64 low ones.
//% include "common/tensor_core.cuh"
//% include "gemm/source.cuh"
//% include "gemm/halves.cuh"
//% include "gemm/norms.cuh"

constexpr int THREADS = ${ launch.threads }, LANES = ${ lanes };

KERNEL(THREADS, 1) split_channels(const __grid_constant__ Arguments args) {
  const Source source{args};
  Index index = Index(gridDim.x - 1 - blockIdx.x) * THREADS + threadIdx.x;  // what reduce.cu read last is still cached
  const Index lane = take(index, LANES), group = take(index, source.groups()), line = index * LANES + lane;
  follow_earlier_kernels();
  if (blockIdx.x == 0 && threadIdx.x == 0) store_global(args.flag, 0u);
  if (line >= source.lines()) return;

  Values values = source.load(line, group).lines[0];
  const Index pixels = ${ pixels }, first = line / pixels * source.columns();
#pragma unroll
  for (int i = 0; i < Source::GROUP; ++i)
    values[i] *= inverse_scale_for(norms_at(args.norms, first + least(group * Source::GROUP + i, source.columns() - 1)).largest());
  Half* const high = static_cast<Half*>(args.target) + line * source.groups() * 16 + group / 8 * 128 + group % 8 * 8;
  store_halves(high, high + 64, values, 1, Dither(line * source.groups() + group));
}
