// A thread's share of a tile on the FMA pipe: THREAD_M by THREAD_N accumulators, in squares of GROUP, which is
// what one 128-bit load brings. Its warp's other lanes own the squares in between, so no load has a bank conflict.
constexpr int TILE_M = A::TILE_MN, TILE_N = B::TILE_MN;
constexpr int THREAD_M = ${ thread_tile.shape[0] }, THREAD_N = ${ thread_tile.shape[1] };
constexpr int LANES_M = ${ thread_tile.lanes_m }, LANES_N = 32 / LANES_M;

using Accumulator = Output::Accumulator;
constexpr int GROUP = 16 / sizeof(Accumulator);
using Group = Pack<Accumulator, GROUP>;
constexpr int WARPS_N = TILE_N / (THREAD_N * LANES_N);

// A thread's rows (M), or its columns (N): COUNT of them, in groups that lie LANES groups apart.
template <int COUNT, int LANES>
struct ThreadSlice {
  int first;
  int operator[](int i) const { return first + i / GROUP * GROUP * LANES + i % GROUP; }

  struct Values {
    Group groups[COUNT / GROUP];
    Accumulator operator[](int i) const { return groups[i / GROUP][i % GROUP]; }
  };

  template <bool VOLATILE = false>
  Values load(u32 slot) const {
    Values values;
#pragma unroll
    for (int i = 0; i < COUNT; i += GROUP) {
      const u32 from = slot + (*this)[i] * sizeof(Accumulator);
      values.groups[i / GROUP] = VOLATILE ? load_shared_volatile<Group>(from) : load_shared<Group>(from);
    }
    return values;
  }
};

using Rows = ThreadSlice<THREAD_M, LANES_M>;
using Columns = ThreadSlice<THREAD_N, LANES_N>;
using Accumulators = Accumulator[THREAD_M][THREAD_N];

// Lanes pair up along N, the pattern that shared memory broadcasts fastest.
inline Rows rows_of(int warp, int lane) { return {warp / WARPS_N * THREAD_M * LANES_M + lane / 2 % LANES_M * GROUP}; }
inline Columns columns_of(int warp, int lane) { return {warp % WARPS_N * THREAD_N * LANES_N + (lane / (2 * LANES_M) * 2 + lane % 2) * GROUP}; }

// Goes in serpentine order, so that each multiply-add finds one operand in the register reuse cache.
inline void add_outer_product(Accumulators& acc, const Rows::Values& a, const Columns::Values& b) {
#pragma unroll
  for (int t = 0; t < THREAD_M * THREAD_N; ++t) {
    const int i = t / THREAD_N, j = i % 2 ? THREAD_N - 1 - t % THREAD_N : t % THREAD_N;
    acc[i][j] = fma(a[i], b[j], acc[i][j]);
  }
}

template <class Visit>
inline void for_each_accumulator(Visit visit) {
#pragma unroll
  for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_N; ++j) visit(i, j);
}

// mainloop(first, end) adds those k-tiles to the accumulators.
template <class Mainloop>
inline void accumulate([[maybe_unused]] const Arguments& args, const WorkTile& work, Accumulators& acc, Mainloop mainloop) {
  for_each_accumulator([&](int i, int j) { acc[i][j] = 0; });
//% if run is none
  mainloop(work.first_k_tile, work.end_k_tile);
  // Adding zero frees the accumulators from the aligned registers that a vector store wants them in.
  // There, most multiply-adds would read two operands from one register bank.
  for_each_accumulator([&](int i, int j) { acc[i][j] += 0; });
//% else
  // The rounding error grows with the length of a sum, so a long K is accumulated in runs of k-tiles.
  const Index run = ${ run };
  volatile Accumulators totals;  // in local memory
  for_each_accumulator([&](int i, int j) { totals[i][j] = 0; });
  for (Index first = work.first_k_tile; first < work.end_k_tile; first += run) {
    mainloop(first, least(first + run, work.end_k_tile));
    for_each_accumulator([&](int i, int j) { totals[i][j] = totals[i][j] + acc[i][j], acc[i][j] = 0; });
  }
  for_each_accumulator([&](int i, int j) { acc[i][j] = totals[i][j]; });
//% endif
}

// It goes by rows or by vectors of columns, whichever keep to their channels.
inline void store(const Output& output, const Coord& tile, Rows rows, Columns columns, const Accumulators& acc) {
  constexpr int VECTOR = Output::VECTOR, VECTORS = THREAD_N / VECTOR;
  constexpr u32 LANES_DOWN = 2 * (LANES_M - 1), LANES_ACROSS = 31 - LANES_DOWN;  // the bits of a lane that tell its rows, and its columns
  At across[VECTORS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) across[v] = output.batch(tile.batch) + output.column(tile.column + columns[v * VECTOR]);
  auto at = [&](int i, int v, int j) { return across[v] + output.row(tile.row + rows[i]) + j * output.next_column(); };
  auto has = [&](int i, int v) { return (tile.row + rows[i] < output.rows()) & (tile.column + columns[v * VECTOR] < output.columns()); };
  if constexpr (Output::CHANNELS_ON_ROWS) unrolled<THREAD_M>([&](int i) {
    output.store<VECTORS, VECTOR, false, 1, LANES_ACROSS>([&](int v, int j) { return at(i, v, j); }, [&](int v) { return has(i, v); }, [&](int v, int j) { return acc[i][v * VECTOR + j]; });
  });
  else unrolled<VECTORS>([&](int v) {
    output.store<THREAD_M, VECTOR, true, VECTOR, LANES_DOWN>([&](int i, int j) { return at(i, v, j); }, [&](int i) { return has(i, v); }, [&](int i, int j) { return acc[i][v * VECTOR + j]; });
  });
}

inline void store_partial(const Schedule& schedule, Index partial_index, Rows rows, Columns columns, const Accumulators& acc) {
#pragma unroll
  for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_N; j += GROUP) {
      Group group;
#pragma unroll
      for (int k = 0; k < GROUP; ++k) group[k] = acc[i][j + k];
      schedule.store_partial(partial_index, rows[i], columns[j], group);
    }
}
