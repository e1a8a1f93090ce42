// A = Q T Q' for a tridiagonal T, where Q is the product of N - 2 reflections.
constexpr int REFLECTIONS = N - 2, V = FIRST_SPARE, W = SECOND_SPARE;

// This lane's rows of the matrix times the column V, which is 0 above row `first`.
inline Vector times_v(const Team& team, int first) {
  Vector product = {};
#pragma unroll 2
  for (int column = first / ROWS * ROWS; column < N; column += ROWS) {
    const Vector v = team.get<Vector>(V, column);
    const Square part = team.square(column, team.row(0));
#pragma unroll
    for (int j = 0; j < ROWS; ++j) product = plus_multiple(product, v[j], part[j]);
  }
  return product;
}

// Adds x V' to the matrix, and y W' too if there is a y. Both columns are 0 above row `first`.
inline void add_outer_products(const Team& team, int first, Vector x, const Vector* y = nullptr) {
#pragma unroll 2
  for (int column = first / ROWS * ROWS; column < N; column += ROWS) {
    const Vector v = team.get<Vector>(V, column), w = y ? team.get<Vector>(W, column) : Vector{};
    const Square part = team.square(column, team.row(0));
#pragma unroll
    for (int j = 0; j < ROWS; ++j) {
      const Vector sum = plus_multiple(part[j], v[j], x);
      team.set_own(column + j, y ? plus_multiple(sum, w[j], *y) : sum);
    }
  }
}

// Leaves T in DIAGONAL and COUPLINGS, and reflection k in column k and GAINS.
inline void tridiagonalise(const Team& team) {
#pragma unroll 1
  for (int k = 0; k < N; ++k) {
    __syncwarp(IN_TEAMS);  // Column k is complete, and V and W are free.
    const Vector column = team.own(k);
    const Vector tail = vector_of([&](int i) { return team.row(i) > k + 1 ? column[i] : 0; });
    const Reflection reflection(k + 1 < N ? team.get(k, k + 1) : 0, team.sum(dot(tail, tail)));
    if (team.leads()) {
      team.set(DIAGONAL, k, team.get(k, k));
      team.set(COUPLINGS, k, reflection.image);
      team.set(GAINS, k, reflection.gain);
    }
    if (k >= REFLECTIONS) continue;

    const Vector v = vector_of([&](int i) { return team.row(i) == k + 1 ? reflection.lead : tail[i]; });
    team.set_own(V, v);
    __syncwarp(IN_TEAMS);  // V is complete, and column k has been read.
    team.set_own(k, v);

    // From both sides at once: A += w v' + v w'.
    const Vector product = times_v(team, k + 1);
    const Vector p = vector_of([&](int i) { return team.row(i) > k ? reflection.gain * product[i] : 0; });
    const Real half = team.sum(dot(p, v)) / 2;
    const Vector w = vector_of([&](int i) { return fma(half, reflection.gain * v[i], -p[i]); });
    team.set_own(W, w);
    __syncwarp(IN_TEAMS);  // W is complete.
    add_outer_products(team, k + 1, w, &v);
  }
  __syncwarp(IN_TEAMS);  // T is complete.
}

inline void transpose(const Team& team) {
  for (int other = team.row(0); other < N; other += ROWS) {
    const Square upper = team.square(other, team.row(0)), lower = team.square(team.row(0), other);
#pragma unroll
    for (int j = 0; j < ROWS; ++j) {
      team.set(other + j, team.row(0), vector_of([&](int i) { return lower[i][j]; }));
      team.set(team.row(j), other, vector_of([&](int i) { return upper[i][j]; }));
    }
  }
}

// Puts Q in the place of the reflections. Its transpose grows from the last corner, row by row.
inline void multiply_reflections(const Team& team) {
#pragma unroll 1
  for (int k = N - 1; k >= 0; --k) {
    if (k < REFLECTIONS) {
      team.set_own(V, team.own(k));
      __syncwarp(IN_TEAMS);  // V is complete.
      const Real gain = team.get(GAINS, k);
      const Vector product = times_v(team, k + 1);
      add_outer_products(team, k + 1, vector_of([&](int i) { return team.row(i) > k ? -gain * product[i] : 0; }));
      __syncwarp(IN_TEAMS);  // V is free.
    }
    team.set_own(k, vector_of([&](int i) { return Real(team.row(i) == k); }));
  }
  __syncwarp(IN_TEAMS);  // Lanes now reach into each other's rows,
  transpose(team);
  __syncwarp(IN_TEAMS);  // and go back to their own.
}
