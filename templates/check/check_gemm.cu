// Checks a result that started as NaN, with no mainloop or epilogue of the kernels under test.
// No element may still be NaN, and each of SAMPLES elements must be near its plain float64 sum.
// LANES neighbouring threads share a sum. Each thread stores its counts of unwritten and wrong elements.
//% include "check/scramble.cuh"

using Element = ${ c.out.dtype.cuda };
constexpr int THREADS = ${ launch.threads }, LANES = ${ lanes };
constexpr Index ALL_THREADS = ${ launch.blocks * launch.threads }, SAMPLES = ${ samples };
constexpr Index BATCH = ${ c.count(c.batch) }, M = ${ c.m }, N = ${ c.n };
constexpr Index K = ${ c.k }, ELEMENTS = BATCH * M * N;

//% include "common/elements.cuh"

inline Position element(Index i) {
  const Index n = take(i, N), m = take(i, M);
  return {i, m, n};
}

// A sample's octal digits choose among the first index, the last and a random one, so that any
// 512 samples in a row hold every corner and every edge.
inline Position sample(Index i) {
  if (SAMPLES == ELEMENTS) return element(i);
  const auto pick = [i](int digit, Index size) {
    const Index choice = i >> 3 * digit & 7;
    return choice == 0 ? 0 : choice == 1 ? size - 1 : Index(scramble(3 * u64(i) + digit) % size);
  };
  return {pick(2, BATCH), pick(1, M), pick(0, N)};
}

inline double activate(double x) {
//% if c.epilogue.activation == "relu"
  return x > 0 ? x : 0;
//% elif c.epilogue.activation == "gelu"
  return x / 2 * (1 + erf(x / sqrt(2.0)));
//% elif c.epilogue.activation == "silu"
  return x / (1 + exp(-x));
//% else
  static_assert(${ c.epilogue.activation is none }, "the check lacks this activation");
  return x;
//% endif
}

// A sum, and the sum of its terms' magnitudes.
struct Sum {
  double value = 0, magnitude = 0;
  void add(double term) { value += term, magnitude += fabs(term); }
};

inline bool is_right(const Arguments& args, Position p, Index lane) {
  Sum products;
  for (Index k = lane; k < K; k += LANES) products.add(A{args}(p, k) * B{args}(p, k));
  for (int other = LANES / 2; other; other /= 2) {
    products.value += __shfl_xor_sync(~0u, products.value, other);
    products.magnitude += __shfl_xor_sync(~0u, products.magnitude, other);
  }
  if (!Result{args}.has(p)) return true;
  const double alpha = ${ "args.alpha" if c.epilogue.scaled else 1 };
  Sum sum{alpha * products.value, fabs(alpha) * products.magnitude};
//% if c.bias
  sum.add(Bias{args}(p));
//% endif
//% if c.addend
  sum.add(${ "args.beta * " if c.epilogue.scaled else "" }Addend{args}(p));
//% endif
  const double expected = activate(sum.value), found = Result{args}(p);
  const double tolerance = ${ tolerance.of_magnitude } * sum.magnitude + ${ tolerance.of_sum } * fabs(alpha * products.value)
                           + ${ tolerance.of_result } * fabs(expected) + ${ tolerance.absolute };
  // The second test passes a sum that overflows the type.
  return fabs(found - expected) <= tolerance || found == widen(narrow<Element>(expected));
}

KERNEL(THREADS, 1) check_gemm(const __grid_constant__ Arguments args) {
  const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x, lane = thread % LANES;
  u32 unwritten = 0, wrong = 0;
  for (Index i = thread; i < ELEMENTS; i += ALL_THREADS) {
    const double found = Result{args}(element(i));
    unwritten += found != found;
  }
  for (Index i = thread / LANES; i < SAMPLES; i += ALL_THREADS / LANES)
    wrong += !is_right(args, sample(i), lane) && lane == 0;
  store_global(static_cast<Pack<u32, 2>*>(args.out) + ${ first_verdict } + thread, Pack<u32, 2>{{unwritten, wrong}});
}
