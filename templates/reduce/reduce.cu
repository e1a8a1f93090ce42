//% import "common/walk.j2" as walk with context
// Reduces each line of an operand to its sum, always in the same order.
// WORKERS threads share a line, and take turns at its groups of columns. Where lines are few, `splits`
// blocks share each, and leave partials as [split][line] for a second launch.
//% include "prepass/source.cuh"
//% include "common/team.cuh"

using Result = ${ result.cuda };
using Value = double;  // as a thread's share of a line may have any length

struct Destination {
  const Arguments& args;
${ walk.function("line", target) }
};

KERNEL(THREADS, 1) reduce(const __grid_constant__ Arguments args) {
  const Source source{args};
  Index block = blockIdx.x;
  const Index splits = ${ splits }, split = take(block, splits), line = line_of(block) * Source::LINES;
  pdl_sync();

  Value values[Source::LINES] = {};
  if (line < source.lines()) {
#pragma unroll 2
    for (Index group = split * WORKERS + worker(); group < source.groups(); group += splits * WORKERS) {
      const auto patch = source.load(line, group);
#pragma unroll
      for (int i = 0; i < Source::LINES; ++i) {
        auto part = widen(patch.lines[i][0]);
#pragma unroll
        for (int j = 1; j < Source::GROUP; ++j) part += widen(patch.lines[i][j]);
        values[i] += part;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Source::LINES; ++i) {
    Value value = sum_over_workers(values[i]);
//% if rounding
    value = widen(narrow<${ rounding.cuda }>(value));
//% endif
    Result* const to = static_cast<Result*>(args.target) + Destination{args}.line(line + i)[0] + split * source.lines();
    if (worker() == 0 && line < source.lines()) store_global(to, narrow<Result>(value));
  }
}
