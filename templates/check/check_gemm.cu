// Checks results that started with all bits set, with no mainloop or store of the kernels under test.
// No float may still be so, and each of SAMPLES elements must be near the epilogue of its plain float64 sum.
// LANES neighbouring threads share a sum. Each thread stores its counts of unwritten and wrong elements.
//% include "check/scramble.cuh"
//% include "epilogue/function.cuh"

constexpr int THREADS = ${ launch.threads }, LANES = ${ lanes };
constexpr int ODD_SIGN = ${ odd_sign };  // in a part of a complex sum, every other term may be subtracted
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

template <class T>
inline bool is_unwritten(T value) {
  const auto bytes = bit_cast<Pack<u8, sizeof(T)>>(value);
  bool all_set = true;
  for (int i = 0; i < int(sizeof(T)); ++i) all_set &= bytes[i] == 0xff;
  return all_set;
}

// Whether a result is near what the epilogue gives for some sum within the tolerance, of which `near` are samples.
// The epilogue may be any function, so the result may be as far from the middle one as they are apart.
constexpr int NEAR = 5;
template <class Element>
inline bool is_near(double found, const Widened<Element> (&near)[NEAR], double of_result, double absolute) {
  double reach = 0;
  for (const auto each : near) {
    if (found == widen(narrow<Element>(each)) || (found != found && each != each)) return true;
    reach = fmax(reach, fabs(double(each) - double(near[NEAR / 2])));
  }
  return fabs(found - double(near[NEAR / 2])) <= reach + of_result * fabs(double(near[NEAR / 2])) + absolute;
}

// A sum, and the sum of its terms' magnitudes.
struct Sum {
  double value = 0, magnitude = 0;
  void add(double term) { value += term, magnitude += fabs(term); }
};

inline bool is_right(const Arguments& args, Position p, Index lane) {
  Sum products;
  for (Index k = lane; k < K; k += LANES) products.add((k % 2 ? ODD_SIGN : 1) * A{args}(p, k) * B{args}(p, k));
  for (int other = LANES / 2; other; other /= 2) {
    products.value += __shfl_xor_sync(~0u, products.value, other);
    products.magnitude += __shfl_xor_sync(~0u, products.magnitude, other);
  }
  if (!Result{args}.has(p)) return true;
  const double tolerance = ${ tolerance.of_magnitude } * products.magnitude + ${ tolerance.of_sum } * fabs(products.value);
  Values near[NEAR];
  for (int i = 0; i < NEAR; ++i)
    near[i] = epilogue(args, products.value + tolerance * (i - NEAR / 2) / (NEAR / 2)/*% for role in function.operands %*/, ${ role | capitalize }{args}(p)/*% endfor %*/);
  bool right = true;
//% for array in stored
  right &= is_near<${ array.dtype.cuda }>(${ array.role | capitalize }{args}(p), {/*% for i in range(5) %*/near[${ i }].${ array.role }, /*% endfor %*/}, ${ roundings[array.role] | join(", ") });
//% endfor
  return right;
}

KERNEL(THREADS, 1) check_gemm(const __grid_constant__ Arguments args) {
  const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x, lane = thread % LANES;
  u32 unwritten = 0, wrong = 0;
  for (Index i = thread; i < ELEMENTS; i += ALL_THREADS) {
//% for array in stored if array.dtype.is_float
    const ${ array.role | capitalize } ${ array.role }{args};
    if (${ array.role }.has(element(i))) unwritten += is_unwritten(${ array.role }.raw(element(i)));
//% endfor
  }
  for (Index i = thread / LANES; i < SAMPLES; i += ALL_THREADS / LANES)
    wrong += !is_right(args, sample(i), lane) && lane == 0;
  store_global(static_cast<Pack<u32, 2>*>(args.verdict) + ${ first_verdict } + thread, Pack<u32, 2>{{unwritten, wrong}});
}
