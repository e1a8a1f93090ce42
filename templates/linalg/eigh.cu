// The eigenvalues of symmetric matrices in ascending order, and with VECTORS their eigenvectors.
//
// A team of lanes takes one matrix through all stages in shared memory: it reduces the matrix to a
// tridiagonal one, multiplies the reflections out, diagonalises, and sorts. Warps never meet.
constexpr bool VECTORS = ${ "vectors" in launch.arrays };
//% include "linalg/matrices.cuh"
//% include "linalg/team.cuh"
//% include "linalg/tridiagonal.cuh"
//% include "linalg/implicit_ql.cuh"

constexpr int ORDER = FIRST_SPARE;

// Mirrors the lower triangle, and returns the largest magnitude in it.
inline Bits read_matrix(const Team& team, const Batch& batch) {
  const Real* const matrix = batch.matrix(team.present ? team.matrix : 0);
  Bits largest = 0;
#pragma unroll 8
  for (int column = 0; column < PADDED; ++column) {
    team.set_own(column, vector_of([&](int i) {
      const int near = least(team.row(i), column), far = team.row(i) + column - near;
      const Real entry = far < N ? batch.entry(matrix, far, near) : 0;
      largest = larger(largest, magnitude(entry));
      return entry;
    }));
  }
  return team.reduce(largest, larger);
}

// Lists in ORDER which eigenvalue comes first, second and so on.
inline void sort(const Team& team) {
  const Vector own = team.own(DIAGONAL);
  int ranks[ROWS] = {};
#pragma unroll 4
  for (int other = 0; other < N; ++other) {
    const Real value = team.get(DIAGONAL, other);
#pragma unroll
    for (int i = 0; i < ROWS; ++i) ranks[i] += value < own[i] || (value == own[i] && other < team.row(i));
  }
  __syncwarp(IN_TEAMS);  // The rotations, whose place this takes, have been read.
#pragma unroll
  for (int i = 0; i < ROWS; ++i)
    if (team.row(i) < N) team.set(ORDER, ranks[i], team.row(i));
  __syncwarp(IN_TEAMS);  // The list and the vectors are complete.
}

// Stores this lane's part of a row of results.
inline void write_row(const Team& team, void* results, Index row, Vector values, bool valid) {
  Real* const to = static_cast<Real*>(results) + row * N + team.row(0);
  values = vector_of([&](int i) { return valid ? values[i] : not_a_number(); });
  if constexpr (N == PADDED) store_global(to, values);
  else {
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
      if (team.row(i) < N) store_global(to + i, values[i]);
  }
}

KERNEL(THREADS, 1) eigh(const __grid_constant__ Arguments args) {
  if (threadIdx.x % WARP >= TEAMS * LANES) return;
  const Batch batch{args};
  const Team team(batch.count());
  pdl_sync();

  const Bits largest = read_matrix(team, batch);
  const Scaling scale(largest);
#pragma unroll 4
  for (int column = 0; column < N; ++column) {
    const Vector entries = team.own(column);
    team.set_own(column, vector_of([&](int i) { return scale.is_finite() ? scale.applied(entries[i]) : 0; }));
  }

  tridiagonalise(team);
  if constexpr (VECTORS) multiply_reflections(team);
  const bool valid = diagonalise(team, scale.applied(bit_cast<Real>(largest))) && scale.is_finite();
  sort(team);
  if (!team.present) return;

  // Lanes now own columns of the results, so that their stores lie side by side.
  int sources[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; ++i) sources[i] = team.get<int>(ORDER, least(team.row(i), N - 1));
  write_row(team, args.values, team.matrix, vector_of([&](int i) { return scale.undone(team.get(DIAGONAL, sources[i])); }), valid);
//% if "vectors" in launch.arrays
  for (int row = 0; row < N; row += ROWS) {
    Square part;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) part[i] = team.get<Vector>(sources[i], row);
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      if (row + r < N) write_row(team, args.vectors, team.matrix * N + row + r, vector_of([&](int i) { return part[i][r]; }), valid);
  }
//% endif
}
