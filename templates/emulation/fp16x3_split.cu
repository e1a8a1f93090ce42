// The pre-pass of FP16x3. It turns float32 into pairs of float16: x = scale * (high + low), to 21 bits
// or more. In the copy, each 32 columns of a line are their 32 high halves and then their 32 low ones.
//
// A set of `taps` lines (a pixel, or a filter) shares its scale, the power of two that brings its
// largest value to [2^14, 2^15). A value under 2^-1 is then faint: its last bits lie below float16's,
// and it may be off by up to 2^-25. The sum of those errors is the set's slack, for guard.cuh to weigh.
//
// WORKERS threads share a set, eight columns at a time. LANES neighbouring sets alternate among
// the threads, which makes whole sectors of a source that is contiguous from line to line.
//% include "ptx/sm80.cuh"
//% include "prepass/source.cuh"
//% include "common/team.cuh"
//% include "emulation/halves.cuh"

constexpr int HELD = ${ held };  // a thread's groups, if they fit its registers; with 0, it reads them twice
constexpr bool TAPS_FIRST = ${ source.transposes };

KERNEL(THREADS, 1) fp16x3_split(const __grid_constant__ Arguments args) {
  const Source source{args};
  const Index taps = ${ taps }, items = taps * source.groups(), sets = source.lines() / taps;
  const Index set = line_of(blockIdx.x);

  // Calls visit(pass, line, group) for each of this thread's groups.
  auto for_each_group = [&](auto visit) {
#pragma unroll ${ held or 4 }
    for (Index pass = 0; pass < (HELD ? HELD : ceil_div<Index>(items, WORKERS)); ++pass) {
      const Index item = pass * WORKERS + worker();
      const Index tap = TAPS_FIRST ? item % taps : item / source.groups();
      const Index group = TAPS_FIRST ? item / taps : item % source.groups();
      if (set < sets && item < items) visit(pass, taps == 1 ? set : set * taps + tap, group);
    }
  };

  pdl_sync();
  if (blockIdx.x == 0 && threadIdx.x == 0) store_global(args.flag, 0u);
  Values held[HELD ? HELD : 1] = {};
  float largest = 0;
  auto weigh = [&](const Values& values) {
#pragma unroll
    for (int i = 0; i < Source::GROUP; ++i) largest = fmax(largest, fabs(values[i]));
  };
  for_each_group([&](Index pass, Index line, Index group) {
    if constexpr (HELD) held[pass] = source.load(line, group).lines[0];
    else weigh(source.load(line, group).lines[0]);
  });
#pragma unroll
  for (int pass = 0; pass < HELD; ++pass) weigh(held[pass]);
  largest = over_workers(largest, [](float x, float y) { return fmax(x, y); });

  const float scale = scale_for(largest), inverse_scale = inverse_scale_for(largest);
  float slack = 0;
  for_each_group([&](Index pass, Index line, Index group) {
    const Values values = HELD ? held[HELD ? pass : 0] : source.load(line, group).lines[0];
    Half* const high = static_cast<Half*>(args.target) + line * source.groups() * 16 + group / 4 * 64 + group % 4 * 8;
    store_halves(high, high + 32, values, inverse_scale, Dither(group * taps + line % taps));
#pragma unroll
    for (int i = 0; i < Source::GROUP; ++i)
      if (fabs(values[i]) < scale * FAINT) slack += fmin(fabs(values[i]), scale * 0x1p-25f);
  });
  slack = sum_over_workers(slack);
  if (worker() == 0 && set < sets) store_global(static_cast<Pack<float, 2>*>(args.scales) + set, Pack<float, 2>{scale, slack});
}
