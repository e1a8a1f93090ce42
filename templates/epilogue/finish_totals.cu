// The sums, means and variances of an epilogue, from their totals (see totals.cuh), in a fixed order.
// WORKERS threads share the bins of a channel. For float64 there is only one, as they would lose its `low`.
//% include "epilogue/totals.cuh"
//% include "common/team.cuh"

// A number with twice the bits of a double.
struct Precise {
  double high = 0, low = 0;

  void add(double term) {
    const double sum = __dadd_rn(high, term), taken = sum - high;
    if (isfinite(sum)) low += (high - (sum - taken)) + (term - taken);
    high = sum;
  }

  void add_product(double x, double y) {
    const double product = __dmul_rn(x, y);
    add(product), low += fma(x, y, -product);
  }

  double value() const { return high + low; }
};

// The sum of the squared distances from the mean is squares - sum² / count.
inline double spread(Precise sum, Precise squares, double count) {
  const double mean = sum.high / count, rest = fma(-count, mean, sum.high) + sum.low;
  squares.add_product(-mean, sum.high);
  const double result = squares.value() - mean * (sum.low + rest);
  return result < 0 ? 0 : result;
}

KERNEL(THREADS, 1) finish_totals(const __grid_constant__ Arguments args) {
  const Totals totals{args};
  const Index channel = line_of(blockIdx.x), end = channel < totals.channels() ? totals.replicas() * BINS : 0;
  pdl_sync();

  Precise sums[SUMS];
#pragma unroll 5
  for (Index i = worker(); i < end; i += WORKERS)
#pragma unroll
    for (int sum = 0; sum < SUMS; ++sum) sums[sum].add(load_global<double>(totals.bin(i / BINS, sum, i % BINS, channel)));
  if constexpr (WORKERS > 1) {
#pragma unroll
    for (int sum = 0; sum < SUMS; ++sum) sums[sum] = {sum_over_workers(sums[sum].value()), 0};
  }
  if (worker() || !end) return;

  [[maybe_unused]] const double count = ${ count };
//% for role, (tensor, reduction, term) in results.items()
//% if reduction.kind == "var"
  const double ${ role } = spread(sums[${ term.sum }], sums[${ term.sum + 1 }], count) / fmax(count - ${ reduction.ddof }, 0.0);
//% else
  const double ${ role } = sums[${ term.sum }].value()${ " / count" if reduction.kind == "mean" else "" };
//% endif
  store_global(static_cast<${ tensor.dtype.cuda }*>(args.${ role }) + Offset(channel) * ${ tensor.strides[0] }, narrow<${ tensor.dtype.cuda }>(${ role }));
//% endfor
}
