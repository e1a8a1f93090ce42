// 3xTF32: float32 accuracy from three TF32 products, with x = high + low split in registers. TF32 has
// the range of float32, so there are no scales, and so no pre-pass.
//
// The product of the two low parts is left out. Its mean is 0 if the high part of one operand is
// dithered, so that of the operand that a warp has more of is only truncated.
//% include "emulation/counter.cuh"

// Rounds up or down to 11 bits, so that the error's mean is 0. Rounding to nearest would give equal
// values equal errors, and those grow with the length of a sum instead of with its square root.
// The choices depend only on where a value is within its operand, so the same data gets the same bits.
struct Tf32Dither {
  static constexpr u32 DROPPED = 0x1fff;
  u32 state;

  explicit Tf32Dither(u32 seed) : state(seed * 0x9e3779b9u + 0xb5297a4du) {
    state = (state ^ state >> 16) * 0x85ebca6bu;
    state = (state ^ state >> 13) * 0xc2b2ae35u;
  }

  // What to add to the bits that are dropped.
  u32 draw() { return (state = state * 747796405u + 2891336453u) >> 19; }

  // Unlike a sum of integers, this keeps a NaN.
  static float rounded(float x, u32 drawn) {
    const float share_of_an_ulp = bit_cast<float>(drawn | bit_cast<u32>(1.0f)) - 1;
    const float leading_bit = bit_cast<float>(bit_cast<u32>(x) & 0xff800000);
    return truncated(fma(leading_bit, share_of_an_ulp, x));
  }

  static float truncated(float x) { return bit_cast<float>(bit_cast<u32>(x) & ~DROPPED); }
};

class Tf32x3 {
  static constexpr float LIFT = 0x1p13f;  // or TF32 would drop the last bits of the smallest values
  Tf32Dither dither;

  template <bool DITHERED, int COUNT>
  static void split(Pack<u32, 4> (&high)[COUNT], Pack<u32, 4> (&low)[COUNT], u32 for_high, u32 for_low) {
#pragma unroll
    for (int i = 0; i < 4 * COUNT; ++i) {
      const float x = LIFT * bit_cast<float>(high[i / 4][i % 4]), part = DITHERED ? Tf32Dither::rounded(x, for_high) : Tf32Dither::truncated(x);
      high[i / 4][i % 4] = bit_cast<u32>(part);
      low[i / 4][i % 4] = bit_cast<u32>(x - part) + for_low;
    }
  }

 public:
  explicit Tf32x3(const WorkTile& work) : dither(work.first_k_tile * 32 + lane()) {}

  // The small terms go first.
  void add_products(Slice high, Accumulators& acc) {
    Slice low;
    const u32 for_high = dither.draw(), for_low = dither.draw();
    split<WARP_M <= WARP_N>(high.a, low.a, for_high, for_low);
    split<(WARP_M > WARP_N)>(high.b, low.b, for_high, for_low);
    ::add_products(low.a, high.b, acc), ::add_products(high.a, low.b, acc), ::add_products(high.a, high.b, acc);
  }

  static constexpr u64 bit(int i, int j) { return u64(1) << (i * Accumulators::COLUMNS + j); }
  static_assert(Accumulators::ROWS * Accumulators::COLUMNS <= 64);

  // Undoes the lift. An accumulator that is not finite is spoilt: the lift may have overflowed, or an
  // infinity have become a NaN. It is set to 0, and its bit is set in the returned mask.
  static u64 unscale(Accumulators& acc) {
    u64 spoilt = 0;
    Accumulators::for_each([&](int i, int j) {
      if (!isfinite(acc(i, j) *= 1 / (LIFT * LIFT))) acc(i, j) = 0, spoilt |= bit(i, j);
    });
    return spoilt;
  }

  // Whether any thread of the block has a spoilt accumulator. All threads must call this.
  static bool any_in_block(bool spoilt) {
    spoilt = __any_sync(~0u, spoilt);
    __syncthreads();  // all warps have done with the pipeline's stages, whose memory the votes take over
    if (lane() == 0) store_shared<u32>(shared_base() + threadIdx.x / 32 * 4, spoilt);
    __syncthreads();  // each warp's vote is there
#pragma unroll
    for (int warp = 0; warp < THREADS / 32; ++warp) spoilt |= load_shared<u32>(shared_base() + 4 * warp);
    __syncthreads();  // all have read the votes, so the stages may be filled again
    return spoilt;
  }
};

// The same products on the FMA pipe. Of the eight values along K in a fragment's row, each of four lanes has two.
inline void add_plain_products(const Slice& slice, Accumulators& acc) {
  auto from = [](u32 bits, u32 line, u32 slot) { return bit_cast<float>(__shfl_sync(~0u, bits, 4 * line + slot)); };
#pragma unroll 1
  for (u32 slot = 0; slot < 8; ++slot) {
    float a[Accumulators::ROWS];
#pragma unroll
    for (int i = 0; i < Accumulators::ROWS; ++i) a[i] = from(slot < 4 ? slice.a[i / 2][i % 2] : slice.a[i / 2][2 + i % 2], lane() / 4, slot % 4);
#pragma unroll
    for (int j = 0; j < Accumulators::COLUMNS; ++j) {
      const float b = from(slot < 4 ? slice.b[j / 4][j & 2] : slice.b[j / 4][j & 2 | 1], Accumulators::column(j % 2), slot % 4);
#pragma unroll
      for (int i = 0; i < Accumulators::ROWS; ++i) acc(i, j) = fma(a[i], b, acc(i, j));
    }
  }
}
