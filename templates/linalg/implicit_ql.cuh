// Diagonalises a tridiagonal matrix by implicit QL sweeps with Wilkinson's shift.
//
// A sweep is a chain of rotations, each of which needs the one before. So one lane runs down the
// chain and notes the rotations, and then all lanes apply them to their rows of the vectors.
constexpr int COSINES = FIRST_SPARE, SINES = SECOND_SPARE;
constexpr int PATIENT_SWEEPS = 4 * N, MOST_SWEEPS = 30 * N;  // Under 2 N is usual.

using Couplings = u${ 32 if size <= 32 else 64 };  // Bit i stands for the entry between i and i + 1.

inline float inverse_root(float x) {
  const float rough = rsqrt(x);
  return fma(fma(-x * rough, rough, 1.0f), rough / 2, rough);
}
inline double inverse_root(double x) { return rsqrt(x); }

// The couplings that are neither under `floor` nor lost in the rounding of their neighbours.
inline Couplings significant(const Team& team, Real floor) {
  const Vector d = team.own(DIAGONAL), e = team.own(COUPLINGS);
  const Real next = team.get(DIAGONAL, least(team.row(ROWS), N - 1));
  Couplings found = 0;
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    const Real neighbours = fabs(d[i]) + fabs(i + 1 < ROWS ? d[(i + 1) % ROWS] : next);
    found |= u32(team.row(i) < N - 1 && fabs(e[i]) > fma(neighbours, EPSILON / 4, floor)) << i;
  }
  return team.reduce(found << team.row(0), [](Couplings x, Couplings y) { return x | y; });
}

// The eigenvalue of [a, b; b, c] that is nearer to a.
inline Real wilkinson_shift(Real a, Real b, Real c) {
  const Real gap = (c - a) / 2, squared = fma(gap, gap, b * b);
  return squared > vanishing() ? a - b * b / (gap + copysign(squared * inverse_root(squared), gap)) : a;
}

// Chases a bulge from row `last` up to row `first`.
inline void sweep(const Team& team, int first, int last) {
  const Real shift = wilkinson_shift(team.get(DIAGONAL, first), team.get(COUPLINGS, first), team.get(DIAGONAL, first + 1));
  Real below = team.get(DIAGONAL, last), pivot = below - shift, cosine = 1, sine = 1;
  Real next_diagonal = team.get(DIAGONAL, last - 1), next_coupling = team.get(COUPLINGS, last - 1);
#pragma unroll 2
  for (int i = last - 1; i >= first; --i) {
    const Real diagonal = next_diagonal, bulge = sine * next_coupling, coupling = cosine * next_coupling;
    const int ahead = i - (i > first);  // A load would otherwise lengthen the chain.
    next_diagonal = team.get(DIAGONAL, ahead), next_coupling = team.get(COUPLINGS, ahead);

    const Real squared = fma(pivot, pivot, bulge * bulge), inverse = inverse_root(squared);
    const bool turns = squared > vanishing();
    cosine = turns ? pivot * inverse : 1, sine = turns ? bulge * inverse : 0;
    team.set(COUPLINGS, i + 1, turns ? squared * inverse : pivot);  // That of `last` is never used.
    if constexpr (VECTORS) team.set(COSINES, i, cosine), team.set(SINES, i, sine);

    const Real mixed = fma(diagonal - below, sine, 2 * coupling * cosine);
    team.set(DIAGONAL, i + 1, fma(sine, mixed, below));
    below = fma(-sine, mixed, diagonal);
    pivot = fma(cosine, mixed, -coupling);
  }
  team.set(DIAGONAL, first, below);
  team.set(COUPLINGS, first, pivot);
}

inline void rotate_vectors(const Team& team, int first, int last) {
  Vector right = team.own(last);
#pragma unroll 4
  for (int i = last - 1; i >= first; --i) {
    const Real cosine = team.get(COSINES, i), sine = team.get(SINES, i);
    const Vector left = team.own(i);
    team.set_own(i + 1, vector_of([&](int r) { return fma(cosine, right[r], sine * left[r]); }));
    right = vector_of([&](int r) { return fma(-sine, right[r], cosine * left[r]); });
  }
  team.set_own(first, right);
}

// Leaves the eigenvalues in DIAGONAL, and tells whether they converged.
inline bool diagonalise(const Team& team, Real largest) {
  Couplings left = team.present ? ~Couplings(0) : 0;
#pragma unroll 1
  for (int sweeps = 0;; ++sweeps) {
    // Small eigenvalues get digits of their own, unless that takes too long.
    left &= significant(team, largest * EPSILON * (sweeps < PATIENT_SWEEPS ? EPSILON : 1));
    if (sweeps == MOST_SWEEPS || !__any_sync(IN_TEAMS, left != 0)) return !left;
    // The first run of set bits is a block that is coupled to nothing else.
    const int first = __ffsll(left) - 1, last = __ffsll(left + (left & -left)) - 1;
    __syncwarp(IN_TEAMS);  // The tridiagonal and the last rotations have been read.
    if (left && team.leads()) sweep(team, first, last);
    __syncwarp(IN_TEAMS);  // The new ones are complete.
    if (VECTORS && left) rotate_vectors(team, first, last);
  }
}
