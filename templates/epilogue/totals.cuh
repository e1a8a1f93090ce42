// Where an epilogue's reductions add up: totals[replica][sum][bin][channel], in doubles.
//
// Threads add to them with atomics, in any order, and yet the result is always the same, because no addition
// rounds. Each addend has at most 24 significant bits, and goes to the bin for its exponent. A bin spans 8
// exponents, which leaves 21 of a double's 53 bits for carries. The replicas spread the atomics out.
constexpr int SUMS = ${ totals.sums }, BINS = ${ totals.bins }, LOWEST_EXPONENT = 1024 - 4 * BINS;

struct Totals {
  const Arguments& args;
  Index channels() const { return ${ totals.channels }; }
  Index replicas() const { return ${ totals.replicas }; }  // a power of two
  double* bin(Index replica, int sum, int bin, Index channel) const {
    return static_cast<double*>(args.totals) + (u64((replica * SUMS + sum) * BINS + bin) * channels() + channel);
  }

  // Adds the first 24 * PIECES bits of a value.
  template <int PIECES>
  void add(int sum, Index channel, double value) const {
#pragma unroll
    for (int i = 0; i < PIECES; ++i) {
      const u64 bits = bit_cast<u64>(value) >> 29 << 29;
      const int above = int(bits >> 52 & 0x7ff) - LOWEST_EXPONENT;
      const double piece = bit_cast<double>(bits);
      if (piece != 0) add_global(bin(blockIdx.x & replicas() - 1, sum, above < 0 ? 0 : least(above / 8, BINS - 1), channel), piece);
      value = isfinite(piece) ? value - piece : 0;
    }
  }
};
