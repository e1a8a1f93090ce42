// A column of M rows in the registers of LANES lanes, and the reflections that act on it.
//
// The lanes take turns at vectors of rows. Neighbouring lanes hold the same rows of neighbouring
// columns, so they read the same part of a reflection, and neighbouring entries of a dense matrix.
constexpr int VECTOR = 16 / sizeof(Real), VECTORS = ceil_div(M, LANES * VECTOR), HELD = VECTORS * VECTOR;
constexpr u32 TEAMS_A_WARP = WARP / LANES;

using Vector = Pack<Real, VECTOR>;

inline int member() { return threadIdx.x % WARP / TEAMS_A_WARP; }
inline int row_of(int held, int lane = member()) { return (held / VECTOR * LANES + lane) * VECTOR + held % VECTOR; }

// Calls visit(i, row) for each entry that this lane holds of the first COUNT rows.
template <int COUNT, class Visit>
inline void for_rows(Visit visit) {
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    if (row_of(i, LANES - 1) < COUNT || (row_of(i, 0) < COUNT && row_of(i) < COUNT)) visit(i, row_of(i));
}

template <class T, class Combine>
inline T over_team(T value, Combine combine) {
#pragma unroll
  for (u32 step = TEAMS_A_WARP; step < WARP; step *= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

inline Real team_sum(Real value) { return over_team(value, [](Real x, Real y) { return x + y; }); }

struct Column {
  Real entries[HELD] = {};

  Real& operator[](int i) { return entries[i]; }

  Real partial_dot(const Column& other) const {
    Real sums[4] = {};
#pragma unroll
    for (int i = 0; i < HELD; ++i) sums[i % 4] = fma(entries[i], other.entries[i], sums[i % 4]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  Bits partial_largest() const {
    Bits largest = 0;
#pragma unroll
    for (int i = 0; i < HELD; ++i) largest = larger(largest, magnitude(entries[i]));
    return largest;
  }
};

// A matrix's reflections, a flag, and their gains: in shared memory, or else in the workspace.
struct Reflections {
  static constexpr u32 EACH = LANES * HELD * sizeof(Real), FLAG = K * EACH, GAINS = FLAG + sizeof(Real);
  static constexpr u32 BYTES = (ceil_div<u32>(GAINS + K * sizeof(Real), 16) | 1) * 16;  // odd, to spread over the banks
  static_assert(BYTES == ${ block.reflection_bytes });

//% if block.spills
  char* memory;
  Reflections(const Arguments& args, u32 slot) : memory(static_cast<char*>(args.reflections) + u64(blockIdx.x * MATRICES + slot) * BYTES) {}
  template <class T>
  T get(u32 at) const { return *reinterpret_cast<const T*>(memory + at); }
  template <class T>
  void set(u32 at, T value) const { store_global(memory + at, value); }
//% else
  u32 memory;
  Reflections(const Arguments&, u32 slot) : memory(opaque(shared_base() + slot * BYTES)) {}
  template <class T>
  T get(u32 at) const { return load_shared<T>(memory + at); }
  template <class T>
  void set(u32 at, T value) const { store_shared(memory + at, value); }
//% endif

  static u32 place(int k, int held) { return k * EACH + row_of(held) * u32(sizeof(Real)); }

  // The teams that it is `wanted` of make reflection k from their column, and reflect that.
  void make(int k, Column& column, bool wanted) const {
    if (!__any_sync(ALL_LANES, wanted)) return;
    Column v = column;
    Real head = 0;
    for_rows<K>([&](int i, int row) {
      if (row == k) head = v[i];
      if (row <= k) v[i] = 0;
    });
    // A tail whose squares underflow still decides the sign.
    const Real squares = fmax(v.partial_dot(v), v.partial_largest() ? power_of_two(1 - BIAS) : 0);
    const Reflection reflection(head_of_team(head, k), team_sum(squares));
    if (!wanted) return;
    for_rows<K>([&](int i, int row) {
      if (row == k) v[i] = reflection.lead, column[i] = reflection.image;
    });
#pragma unroll
    for (int i = 0; i < HELD; i += VECTOR) {
      Vector part;
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) part[j] = v[i + j];
      set(place(k, i), part);
    }
    if (member() == 0) set(GAINS + k * sizeof(Real), reflection.gain);
  }

  void apply(int k, Column& column, bool wanted) const {
    if (!__any_sync(ALL_LANES, wanted)) return;
    Column v;
#pragma unroll
    for (int i = 0; i < HELD; i += VECTOR) {
      const Vector part = get<Vector>(place(k, i));
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) v[i + j] = part[j];
    }
    const Real gain = get<Real>(GAINS + k * sizeof(Real)), product = team_sum(column.partial_dot(v));
    const Real factor = wanted ? -gain * product : 0;
#pragma unroll
    for (int i = 0; i < HELD; ++i) column[i] = fma(factor, v[i], column[i]);
  }

  // The value of the lane that holds row k.
  static Real head_of_team(Real head, int k) {
    if constexpr (LANES == 1) return head;
    else return __shfl_sync(ALL_LANES, head, k / VECTOR % LANES * TEAMS_A_WARP + threadIdx.x % TEAMS_A_WARP);
  }
};
