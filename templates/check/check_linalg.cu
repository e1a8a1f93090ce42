// Counts the entries of a factorisation that are NaN, and the identities that it breaks.
// A block takes a matrix at a time, whose entries are at most 1 in magnitude.
//% include "linalg/matrices.cuh"

constexpr int M = ${ problem.rows }, N = ${ problem.columns };
constexpr double BOUND = ${ bound };

template <int ROWS, int COLUMNS>
struct Dense {
  const Real* entries;

  Dense(const void* results, Index matrix) : entries(static_cast<const Real*>(results) + matrix * (ROWS * COLUMNS)) {}
  double operator()(int i, int j) const { return load_global<Real>(entries + i * COLUMNS + j); }
};

template <class Term>
inline double sum(int count, Term term) {
  double total = 0;
  for (int k = 0; k < count; ++k) total += term(k);
  return total;
}

// How many of this thread's share of the pairs (i, j) are `at_fault`.
template <class AtFault>
inline u32 faults(int rows, int columns, AtFault at_fault) {
  u32 found = 0;
  for (int i = threadIdx.x; i < rows * columns; i += THREADS) found += at_fault(i / columns, i % columns);
  return found;
}

template <int ROWS, int COLUMNS>
inline u32 unwritten(Dense<ROWS, COLUMNS> x) { return faults(ROWS, COLUMNS, [&](int i, int j) { return x(i, j) != x(i, j); }); }

// `error(i, j)` belongs to a matrix whose norm is at most `norm`.
template <class Error>
inline u32 misses(int rows, int columns, double norm, Error error) {
  return faults(rows, columns, [&](int i, int j) { return !(fabs(error(i, j)) <= BOUND * norm); });
}

template <int COLUMNS>
inline u32 skews(Dense<M, COLUMNS> q) {
  return misses(COLUMNS, COLUMNS, 1, [&](int i, int j) { return sum(M, [&](int k) { return q(k, i) * q(k, j); }) - (i == j); });
}

KERNEL(THREADS, 1) check_linalg(const __grid_constant__ Arguments args) {
  const Batch batch{args};
  u32 missing = 0, wrong = 0;
  for (Index matrix = blockIdx.x; matrix < batch.count(); matrix += gridDim.x) {
    const Real* const entries = batch.matrix(matrix);
//% if "values" in launch.arrays
    const auto a = [&](int i, int j) -> double { return batch.entry(entries, i + j - least(i, j), least(i, j)); };
    const Dense<1, N> values(args.values, matrix);
    missing += unwritten(values);
    wrong += faults(1, N - 1, [&](int, int j) { return values(0, j) > values(0, j + 1); });
//%   if "vectors" in launch.arrays
    const Dense<N, N> v(args.vectors, matrix);
    missing += unwritten(v);
    wrong += skews(v);
    wrong += misses(N, N, N, [&](int i, int j) { return sum(N, [&](int k) { return v(i, k) * values(0, k) * v(j, k); }) - a(i, j); });
//%   else
    // With no vectors, there are the traces of the matrix and of its square.
    wrong += misses(1, 1, N, [&](int, int) { return sum(N, [&](int k) { return values(0, k) - a(k, k); }); });
    wrong += misses(1, 1, N * N, [&](int, int) {
      return sum(N, [&](int k) { return values(0, k) * values(0, k) - sum(N, [&](int j) { return a(k, j) * a(k, j); }); });
    });
//%   endif
//% else
    const auto a = [&](int i, int j) -> double { return batch.entry(entries, i, j); };
    constexpr int R_ROWS = ${ problem.r_rows };
    const Dense<R_ROWS, N> r(args.r, matrix);
    missing += unwritten(r);
    wrong += faults(R_ROWS, N, [&](int i, int j) { return i > j && r(i, j) != 0; });
//%   if "q" in launch.arrays
    const Dense<M, R_ROWS> q(args.q, matrix);
    missing += unwritten(q);
    wrong += skews(q);
    wrong += misses(M, N, sqrt(double(M)), [&](int i, int j) { return sum(R_ROWS, [&](int k) { return q(i, k) * r(k, j); }) - a(i, j); });
//%   else
    // With no Q, there is R'R = A'A.
    wrong += misses(N, N, M, [&](int i, int j) {
      return sum(R_ROWS, [&](int k) { return r(k, i) * r(k, j); }) - sum(M, [&](int k) { return a(k, i) * a(k, j); });
    });
//%   endif
//% endif
  }
  store_global(static_cast<Pack<u32, 2>*>(args.verdict) + blockIdx.x * THREADS + threadIdx.x, Pack<u32, 2>{{missing, wrong}});
}
