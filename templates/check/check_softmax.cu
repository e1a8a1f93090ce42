//% import "common/walk.j2" as walk with context
// Checks every element of a softmax or its gradient, which started as NaN, by the plain formulas
// in float64. A search's inputs are small, so no maximum is taken off. WORKERS threads share a line,
// and each stores its counts of unwritten and wrong elements.
//% include "common/team.cuh"

using Element = ${ problem.dtype.cuda };
constexpr bool LOG = ${ problem.log }, GRADIENT = ${ problem.dy is not none };
constexpr Index LINES = ${ problem.lines }, LENGTH = ${ problem.length }, AT_ONCE = ${ launch.blocks } * (THREADS / TEAM);

struct Line {
  const Arguments& args;
  Index index;
${ walk.function("origin", lines) }
//% for role, tensor in (("x", problem.x), ("dy", problem.inputs[-1]), ("found", problem.out))
  double ${ role }(Offset i) const {
    const Offset at = origin(index)[${ problem.tensors.index(tensor) }] + i * ${ tensor.strides[-1] };
    return widen(load_global<Element>(static_cast<const Element*>(args.${ tensor.name }) + at));
  }
//% endfor
  double term(Offset i) const { return !GRADIENT ? exp(x(i)) : LOG ? dy(i) : x(i) * dy(i); }
};

KERNEL(THREADS, 1) check_softmax(const __grid_constant__ Arguments args) {
  u32 unwritten = 0, wrong = 0;
  for (Index first = 0; first < LINES; first += AT_ONCE) {
    const Line line{args, first + line_of(blockIdx.x)};
    const Index length = line.index < LINES ? LENGTH : 0;
    double sum = 0, magnitude = 0;
    for (Index i = worker(); i < length; i += WORKERS) sum += line.term(i), magnitude += fabs(line.term(i));
    sum = sum_over_workers(sum), magnitude = sum_over_workers(magnitude);
    for (Index i = worker(); i < length; i += WORKERS) {
      const double x = line.x(i), dy = line.dy(i), found = line.found(i);
      double expected, scale;  // the second is that of the result if nothing cancelled
      if (GRADIENT && LOG) expected = dy - exp(x) * sum, scale = fabs(dy) + exp(x) * magnitude;
      else if (GRADIENT) expected = x * (dy - sum), scale = fabs(x) * (fabs(dy) + magnitude);
      else if (LOG) expected = x - log(sum), scale = 1 + fabs(expected);
      else expected = scale = exp(x) / sum;
      const double tolerance = ${ tolerance.of_magnitude } * scale + ${ tolerance.of_result } * fabs(expected) + ${ tolerance.absolute };
      unwritten += found != found;
      wrong += fabs(found - expected) > tolerance && found != widen(narrow<Element>(expected));
    }
  }
  store_global(static_cast<Pack<u32, 2>*>(args.verdict) + blockIdx.x * THREADS + threadIdx.x, Pack<u32, 2>{{unwritten, wrong}});
}
