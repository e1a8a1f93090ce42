// float32 accuracy from three products of TF32: x = high + low, split in registers. TF32 has the
// range of float32, so there are no scales, and so no pre-pass.
//
// The product of the two low parts is left out. Its mean is 0 if the high part of one operand is
// dithered, so the operand that a warp has more of is only truncated, which the tensor core does.
//% include "gemm/dither.cuh"
//% include "gemm/fallbacks.cuh"

class Triple {
  Dither dither;
  u32 faintest = ~0u;

  // Orders magnitudes, with 0 last.
  static u32 faintness(u32 bits) { return 2 * bits - 1; }
  static bool is_under(u32 faint, float limit) { return faint < faintness(bit_cast<u32>(limit)); }

  template <bool DITHERED, int COUNT>
  void split(Pack<u32, 4> (&high)[COUNT], Pack<u32, 4> (&low)[COUNT], u32 for_high, u32 for_low) {
#pragma unroll
    for (int i = 0; i < 4 * COUNT; ++i) {
      u32& bits = high[i / 4][i % 4];
      const float x = bit_cast<float>(bits), part = DITHERED ? Dither::rounded(x, for_high) : Dither::truncated(x);
      faintest = least(faintest, faintness(bits));
      low[i / 4][i % 4] = bit_cast<u32>(x - part) + for_low;
      if (DITHERED) bits = bit_cast<u32>(part);
    }
  }

 public:
  explicit Triple(const Piece& piece) : dither(piece.first_step * 32 + lane()) {}

  // The small terms go first.
  void add_products(Slice high, Sums& sums) {
    Slice low;
    const u32 for_high = dither.draw(), for_low = dither.draw();
    split<WARP_ROWS <= WARP_COLUMNS>(high.a, low.a, for_high, for_low);
    split<(WARP_ROWS > WARP_COLUMNS)>(high.b, low.b, for_high, for_low);
    ::add_products(low.a, high.b, sums), ::add_products(high.a, low.b, sums), ::add_products(high.a, high.b, sums);
  }

  // A value under 2^-112 has lost bits of its low part, an infinity has become a NaN, and a sum
  // near the denormals has been rounded toward zero too coarsely. All threads must call this.
  bool spoilt_the_block(Sums& sums) const {
    bool spoilt = is_under(faintest, 0x1p-112f);
    Sums::for_each([&](int i, int j) { spoilt |= is_under(faintness(bit_cast<u32>(sums(i, j))), 0x1p-100f) | !isfinite(sums(i, j)); });
    spoilt = __any_sync(~0u, spoilt);
    __syncthreads();  // all have done with the stages, whose memory the votes take over
    if (lane() == 0) store_shared<u32>(shared_base() + threadIdx.x / 32 * 4, spoilt);
    __syncthreads();  // each warp's vote is there
#pragma unroll
    for (int warp = 0; warp < THREADS / 32; ++warp) spoilt |= load_shared<u32>(shared_base() + 4 * warp);
    __syncthreads();  // all have read the votes
    return spoilt;
  }
};

// The same products on the FMA pipe. Of a row's eight slots, each of four lanes has two.
inline void add_plain_products(const Slice& slice, Sums& sums) {
  auto from = [](u32 bits, u32 line, u32 slot) { return bit_cast<float>(__shfl_sync(~0u, bits, 4 * line + slot)); };
#pragma unroll 1
  for (u32 slot = 0; slot < 8; ++slot) {
    float a[Sums::ROWS];
#pragma unroll
    for (int i = 0; i < Sums::ROWS; ++i) a[i] = from(slot < 4 ? slice.a[i / 2][i % 2] : slice.a[i / 2][2 + i % 2], lane() / 4, slot % 4);
#pragma unroll
    for (int j = 0; j < Sums::COLUMNS; ++j) {
      const float b = from(slot < 4 ? slice.b[j / 4][j & 2] : slice.b[j / 4][j & 2 | 1], Sums::column(j % 2), slot % 4);
#pragma unroll
      for (int i = 0; i < Sums::ROWS; ++i) sums(i, j) = fma(a[i], b, sums(i, j));
    }
  }
}
