// Copies an operand into contiguous, aligned lines. That is a transpose if the source is contiguous
// from line to line; it needs no shared memory, as a warp's LANES by 32 / LANES patches both read
// and write whole sectors. A thread owns one patch of the Source.
//% include "prepass/source.cuh"

constexpr int THREADS = ${ launch.threads }, LANES = ${ lanes };

KERNEL(THREADS, 1) pack(const __grid_constant__ Arguments args) {
  const Source source{args};
  Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
  const Index lane = take(index, LANES), group = take(index, source.groups());
  const Index line = (index * LANES + lane) * Source::LINES;
  pdl_sync();
  if (line >= source.lines()) return;
  const auto patch = source.load(line, group);
#pragma unroll
  for (int i = 0; i < Source::LINES; ++i)
    store_global(static_cast<Source::Element*>(args.target) + ((line + i) * source.groups() + group) * Source::GROUP, patch.lines[i]);
}
