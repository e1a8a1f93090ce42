// The sums, means and variances of an epilogue, from their totals (see totals.cuh), in a fixed order.
// WORKERS threads share the bins of a channel. For float64 terms there is only one, which keeps twice a double's bits.
//% include "epilogue/totals.cuh"
//% include "common/team.cuh"

constexpr int IN_FLIGHT = WORKERS > 1 ? 2 : 8;

struct Precise {
  double high = 0, low = 0;

  void add(double term) {
    const double sum = __dadd_rn(high, term), taken = sum - high;
    if (WORKERS == 1 && isfinite(sum)) low += (high - (sum - taken)) + (term - taken);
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
#pragma unroll 1
  for (Index first = worker(); first < end; first += IN_FLIGHT * WORKERS) {
    double bins[IN_FLIGHT][SUMS] = {};
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * SUMS; ++i)
      if (const Index next = first + i / SUMS * WORKERS; next < end) bins[i / SUMS][i % SUMS] = load_global<double>(totals.bin(next / BINS, i % SUMS, next % BINS, channel));
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * SUMS; ++i) sums[i % SUMS].add(bins[i / SUMS][i % SUMS]);
  }
  if constexpr (WORKERS > 1) {
#pragma unroll
    for (Precise& sum : sums) sum.high = sum_over_workers(sum.high);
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
