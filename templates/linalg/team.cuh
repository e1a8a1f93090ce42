// A team of neighbouring lanes, and the symmetric matrix that it keeps in shared memory.
//
// Each lane owns ROWS neighbouring rows, and moves its part of a column as one vector. The same
// column of all of a warp's matrices is one run of memory, so lanes keep to banks of their own.
constexpr int N = ${ size }, ROWS = ${ rows }, LANES = ceil_div(N, ROWS), TEAMS = WARP / LANES;
constexpr int PADDED = LANES * ROWS;  // with rows and columns of zeros
constexpr u32 IN_TEAMS = ALL_LANES >> WARP % LANES;  // A warp's other lanes leave at once.

// The columns after the matrix. Each stage has its own use for the last two.
enum : int { DIAGONAL = PADDED, COUPLINGS, GAINS, FIRST_SPARE, SECOND_SPARE, COLUMNS };

constexpr u32 COLUMN_BYTES = TEAMS * PADDED * sizeof(Real), WARP_BYTES = COLUMNS * COLUMN_BYTES;
static_assert(THREADS / WARP * WARP_BYTES == ${ launch.shared_bytes });

using Vector = Pack<Real, ROWS>;
using Square = Pack<Vector, ROWS>;

template <class Element>
inline Vector vector_of(Element element) {
  Vector result;
#pragma unroll
  for (int i = 0; i < ROWS; ++i) result[i] = element(i);
  return result;
}

inline Real dot(Vector x, Vector y) {
  Real sum = x[0] * y[0];
#pragma unroll
  for (int i = 1; i < ROWS; ++i) sum = fma(x[i], y[i], sum);
  return sum;
}

inline Vector plus_multiple(Vector x, Real factor, Vector y) {
  return vector_of([&](int i) { return fma(factor, y[i], x[i]); });
}

struct Team {
  int member;
  Index matrix;
  bool present;  // A team past the end of the batch stores only to shared memory.
  u32 memory;

  explicit Team(Index matrices) {
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, team = lane / LANES;
    member = lane % LANES;
    matrix = (Index(blockIdx.x) * (THREADS / WARP) + warp) * TEAMS + team;
    present = matrix < matrices;
    memory = opaque(shared_base() + warp * WARP_BYTES + team * PADDED * u32(sizeof(Real)));
  }

  bool leads() const { return member == 0; }
  int row(int i) const { return member * ROWS + i; }
  u32 address(int column, int row) const { return memory + column * COLUMN_BYTES + row * u32(sizeof(Real)); }

  template <class T = Real>
  T get(int column, int row) const { return load_shared<T>(address(column, row)); }
  template <class T>
  void set(int column, int row, T value) const { store_shared(address(column, row), value); }

  Vector own(int column) const { return get<Vector>(column, row(0)); }
  void set_own(int column, Vector values) const { set(column, row(0), values); }

  Square square(int column, int row) const {
    Square result;
#pragma unroll
    for (int j = 0; j < ROWS; ++j) result[j] = get<Vector>(column + j, row);
    return result;
  }

  // Combines a value of each lane, and gives all of them the same result.
  template <class T, class Combine>
  T reduce(T value, Combine combine) const {
    constexpr bool BUTTERFLY = (LANES & (LANES - 1)) == 0;
#pragma unroll
    for (int step = 1; step < LANES; step *= 2) {
      const T other = BUTTERFLY ? __shfl_xor_sync(IN_TEAMS, value, step) : __shfl_sync(IN_TEAMS, value, threadIdx.x + (member + step < LANES ? step : 0));
      if (BUTTERFLY || member + step < LANES) value = combine(value, other);
    }
    return BUTTERFLY ? value : __shfl_sync(IN_TEAMS, value, threadIdx.x - member);
  }

  Real sum(Real value) const { return reduce(value, [](Real x, Real y) { return x + y; }); }
};
