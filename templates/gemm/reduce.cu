//% import "common/walk.j2" as walk with context
// Adds up each line of an operand, or finds the norms of its magnitudes, always in the same order.
// Where lines are few, CUTS blocks share the columns of each, and each gives a result of its own.
//% include "gemm/source.cuh"
//% include "gemm/team.cuh"

using Result = ${ result.cuda };
using Value = double;  // as a thread's share of a line may have any length

//% if norms
//% include "gemm/norms.cuh"
// Norms travel as one double.
inline Value of_group(const Pack<float, Source::GROUP>& values) { return bit_cast<double>(Norms::of(values)); }
inline Value of_group(const Pack<double, 1>& norms) { return norms[0]; }
inline Value combine(Value x, Value y) { return bit_cast<double>(bit_cast<Norms>(x) + bit_cast<Norms>(y)); }
//% else
inline Value of_group(const Pack<Source::Element, Source::GROUP>& values) {
  auto sum = widen(values[0]);
#pragma unroll
  for (int i = 1; i < Source::GROUP; ++i) sum += widen(values[i]);
  return sum;
}

inline Value combine(Value x, Value y) { return x + y; }
//% endif

struct Target {
  const Arguments& args;
${ walk.function("line", target) }
};

KERNEL(THREADS, 1) reduce(const __grid_constant__ Arguments args) {
  const Source source{args};
  Index block = blockIdx.x;
  const Index cuts = ${ cuts }, cut = take(block, cuts), line = line_of(block) * Source::LINES;
  follow_earlier_kernels();

  Value values[Source::LINES] = {};
  if (line < source.lines()) {
#pragma unroll 2
    for (Index group = cut * WORKERS + worker(); group < source.groups(); group += cuts * WORKERS) {
      const auto patch = source.load(line, group);
#pragma unroll
      for (int i = 0; i < Source::LINES; ++i) values[i] = combine(values[i], of_group(patch.lines[i]));
    }
  }
#pragma unroll
  for (int i = 0; i < Source::LINES; ++i) {
    const Value value = over_workers(values[i], [](Value x, Value y) { return combine(x, y); });
    Result* const to = static_cast<Result*>(args.target) + Target{args}.line(line + i)[0] + cut * source.lines();
    if (worker() == 0 && line < source.lines()) store_global(to, narrow<Result>(value));
  }
}
