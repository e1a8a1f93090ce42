// A = Q R for matrices of M by N, by K Householder reflections. Q has Q_COLUMNS, and R has R_ROWS.
//
// A block takes MATRICES at a time, and has TEAMS for each. A team holds one column in registers,
// so the columns go by in rounds. Each column meets the reflections of those before it, gives its
// own, and is then a column of R. A column of Q is one of the identity that has met them backwards.
constexpr int M = ${ problem.rows }, N = ${ problem.columns }, K = ${ problem.reflections };
constexpr int Q_COLUMNS = ${ problem.q_columns }, R_ROWS = ${ problem.r_rows };
constexpr int LANES = ${ block.lanes }, TEAMS = ${ block.teams }, MATRICES = ${ block.matrices };
//% include "linalg/matrices.cuh"
//% include "linalg/column.cuh"

struct ColumnTeam {
  Index matrix;
  int rank;      // among those of its matrix
  bool present;  // Teams with no matrix go through the motions, and store nothing.

  // Stores column j of a dense result, as entry(i, row).
  template <int ROWS, int COLUMNS, class Entry>
  void write(void* results, int j, Entry entry) const {
    if (!present || j >= COLUMNS) return;
    Real* const to = static_cast<Real*>(results) + (matrix * (ROWS * COLUMNS) + j + row_of(0) * COLUMNS);
    for_rows<ROWS>([&](int i, int row) { store_global<Real>(to + row_of(i, 0) * COLUMNS, entry(i, row)); });
  }
};

// Writes R and leaves the reflections. Tells whether this team's columns were finite.
inline bool triangulate(const Arguments& args, const ColumnTeam& team, const Reflections& reflections) {
  const Batch batch{args};
  const Real* const matrix = batch.matrix(team.present ? team.matrix : 0);
  bool finite = true;
#pragma unroll 1
  for (int first = 0; first < N; first += TEAMS) {
    const int j = first + team.rank;
    const bool busy = team.present && j < N;
    Column column;
    const Real* const top = opaque(matrix + batch.offset(row_of(0), j));
    if (busy) for_rows<M>([&](int i, int) { column[i] = batch.entry(top, row_of(i, 0), 0); });
    const Scaling scale(over_team(column.partial_largest(), larger));  // Q does not depend on it.
    finite &= scale.is_finite();
#pragma unroll
    for (int i = 0; i < HELD; ++i) column[i] = scale.applied(column[i]);

#pragma unroll 1
    for (int k = 0; k < least(first + TEAMS, K); ++k) {
      if (k >= first) {
        reflections.make(k, column, busy && k == j);
        __syncthreads();  // Reflection k is complete.
      }
      reflections.apply(k, column, busy && k < j);
    }
    team.write<R_ROWS, N>(args.r, j, [&](int i, int row) { return row <= j ? scale.undone(column[i]) : 0; });
  }
  return finite;
}

//% if problem.q_columns
inline void multiply_reflections(const Arguments& args, const ColumnTeam& team, const Reflections& reflections, bool finite) {
#pragma unroll 1
  for (int first = 0; first < Q_COLUMNS; first += TEAMS) {
    const int j = first + team.rank;
    Column column;
    for_rows<Q_COLUMNS>([&](int i, int row) { column[i] = row == j; });
#pragma unroll 1
    for (int k = least(first + TEAMS, K) - 1; k >= 0; --k) reflections.apply(k, column, team.present && j < Q_COLUMNS && k <= j);
    team.write<M, Q_COLUMNS>(args.q, j, [&](int i, int) { return finite ? column[i] : not_a_number(); });
  }
}
//% endif

KERNEL(THREADS, ${ block.resident }) qr(const __grid_constant__ Arguments args) {
  const u32 in_block = threadIdx.x / WARP * TEAMS_A_WARP + threadIdx.x % TEAMS_A_WARP, slot = in_block / TEAMS;
  const Reflections reflections(args, least<u32>(slot, MATRICES - 1));
  const Index count = Batch{args}.count();
  pdl_sync();

#pragma unroll 1
  for (Index first = Index(blockIdx.x) * MATRICES; first < count; first += Index(gridDim.x) * MATRICES) {
    const ColumnTeam team{first + slot, int(in_block % TEAMS), slot < MATRICES && first + slot < count};
    if (team.present && team.rank == 0 && member() == 0) reflections.set(Reflections::FLAG, 0);
    if constexpr (K == 0) __syncthreads();  // Otherwise a reflection's barrier ends the clearing.
    if (!triangulate(args, team, reflections)) reflections.set(Reflections::FLAG, 1);
    __syncthreads();  // The flag tells of all columns.
    const bool finite = !reflections.get<int>(Reflections::FLAG);
    if (!finite)
      for (int j = team.rank; j < N; j += TEAMS) team.write<R_ROWS, N>(args.r, j, [](int, int) { return not_a_number(); });
//% if problem.q_columns
    multiply_reflections(args, team, reflections, finite);
//% endif
    if constexpr (${ block.spills }) __syncthreads();  // They are free for the next matrices.
    else break;
  }
}
