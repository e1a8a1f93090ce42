// A thread's second set of accumulators, which it has no registers for. They stay in the L2 cache.
class Stash {
  static constexpr int ROWS = Accumulators::ROWS, FOURS = Accumulators::WIDTH / 8, THREADS = 32 * CONSUMERS;
  static constexpr float MOST_CANCELLED = 12;  // it is about 2 on ordinary data
  using Four = Pack<float, 4>;  // two neighbours in each row
  Four* const own;
  float magnitudes[ROWS] = {};  // of the lane's part of each row of m1 and m2

 public:
  Stash(const Arguments& args, u32 warp) : own(static_cast<Four*>(args.stash) + Index(blockIdx.x) * FOURS * THREADS + 32 * warp + lane()) {}

  void keep(const Accumulators& m1) const {
#pragma unroll
    for (int i = 0; i < FOURS; ++i) store_global(own + i * THREADS, Four{m1.blocks[0][4 * i], m1.blocks[0][4 * i + 1], m1.blocks[0][4 * i + 2], m1.blocks[0][4 * i + 3]});
  }

  // Turns m1 + m2 into its half, and keeps half of m1 - m2.
  void combine(Accumulators& sum) {
    Accumulators kept;
    restore(kept);
    Accumulators::for_each([&](int i, int j) {
      sum(i, j) *= 0.5f, kept(i, j) -= sum(i, j);
      magnitudes[i] += fabs(sum(i, j)) + fabs(kept(i, j));
    });
    keep(kept);
  }

  void restore(Accumulators& acc) const {
#pragma unroll
    for (int i = 0; i < FOURS; ++i) {
      const Four four = load_global<Four>(own + i * THREADS);
#pragma unroll
      for (int j = 0; j < 4; ++j) acc.blocks[0][4 * i + j] = four[j];
    }
  }

  // The guard. Stray terms of one sign may add up to far more than a pixel's results, and even overflow.
  bool is_outweighed_by(Accumulators& results) const {
    bool holds = true;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      float margin = -magnitudes[i] / MOST_CANCELLED;
#pragma unroll
      for (int j = 0; j < Accumulators::COLUMNS; ++j) margin += fabs(results(i, j));
      margin += __shfl_xor_sync(~0u, margin, 1), margin += __shfl_xor_sync(~0u, margin, 2);
      holds &= (margin >= 0) & isfinite(margin);
    }
    return __all_sync(~0u, holds);
  }
};
