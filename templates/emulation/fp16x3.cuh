// FP16x3 turns float32 into pairs of float16: x = scale * (high + low), to 21 bits or more.
//
// The values of one M or N in a k-tile are a block, and share a scale: the least power of two that brings
// them all into float16's range. A value that stays under 2^-3 is faint, as its last bits lie below float16's.
// A scale is stored negative if its block holds such a value, for guard.cuh to weigh the loss. It is
// SPOILT if the block holds an infinity or nearly one, and 0 if it holds only zeros.
constexpr u32 SPOILT = 0xff000000;

// Rounding to nearest would give equal values equal errors, which grow with the length of a sum instead
// of with its square root. So values are rounded up or down at random, in such a way that the mean error
// is 0. The draw depends only on a value's place along K, or in its image, so the same data gets the same bits.
class Dither {
  u32 bits;

 public:
  Dither(u32 k, u32 salt) : bits(k * 0x9e3779b9u + salt) { bits = (bits ^ bits >> 15) * 0x85ebca6bu; }

  // These two carry a magnitude past its 11th bit with just the right chance. They lose a NaN.
  float high(float x) const { return bit_cast<float>(bit_cast<u32>(x) + (bits >> 19)); }
  float low(float x) const { return bit_cast<float>(bit_cast<u32>(x) + (bits & 0x1800) & ~0x1fff); }

  float tie_breaker() const { return bit_cast<float>(0x3f7ffff0 + (bits & 32)); }  // just under 1, or just over

  // Up to half of the least float16, either way. Of the eight values that may share a draw, half take its opposite.
  float subnormal(int place) const {
    const float drawn = fma(bit_cast<float>(bits & 0x7fe000 | 0x3f801000), 0x1p-24f, -0x3p-25f);
    return 0b01110100 >> place % 8 & 1 ? -drawn : drawn;
  }
};

// Splits two scaled values, of which the first has a `place` among those of its draw. The product of two low
// halves is left out of the sums, and its mean is 0 if one operand's high halves are DITHERED. The other's
// are rounded to nearest, which leaves only ties.
template <bool DITHERED>
inline void split(float even, float odd, Dither dither, int place, u32& high, u32& low) {
  high = DITHERED ? truncate_pair(dither.high(even), dither.high(odd)) : narrow_pair(Half{}, even, odd);
  auto rest = [&](float x, int at) { return DITHERED ? dither.low(x) + dither.subnormal(at) : fma(x, dither.tie_breaker(), dither.subnormal(at)); };
  const Pack<float, 2> kept = widen_pair(high);
  low = narrow_pair(Half{}, rest(even - kept[0], place), rest(odd - kept[1], place + 1));
}

// The scales of COUNT blocks, whose values lie in LANES lanes, STEP apart. A NaN reaches its own results
// through the MMAs and needs no more, unless the split is DITHERED, where it must spoil its block.
// A COARSE scale has an even biased exponent, so that its first byte is all of it. It is stored doubled, and
// the other kind halved, as a product has one of each.
template <int COUNT, int LANES, int STEP, bool DITHERED, bool COARSE>
class BlockScales {
  static constexpr int OWNERS = COUNT > 2 ? LANES : 1;  // many blocks are dealt out among the lanes
  static constexpr int OWN = ceil_div(COUNT, OWNERS);
  float largest[COUNT], inverses[COUNT];
  u32 faint = 0;  // a bit for each block

  static float larger(float x, float y) { return DITHERED ? max_or_nan(x, y) : fmax(x, y); }
  // What is within 2^-10 of the next power of two counts as that, or it could round past the largest float16.
  static u32 exponent(float largest) { return bit_cast<u32>(fmax(largest, 0x1p-100f)) + 0x4000 + (COARSE << 23) & (COARSE ? 0x7f000000 : 0x7f800000); }
  static u32 owner() { return lane() / STEP % OWNERS; }

  template <int SIZE, class Item, class Combine>
  static auto tree(Item item, Combine combine, int first = 0) {
    if constexpr (SIZE == 1) return item(first);
    else return combine(tree<SIZE / 2>(item, combine, first), tree<SIZE - SIZE / 2>(item, combine, first + SIZE / 2));
  }

  // It orders magnitudes, but puts 0 last.
  static u32 rank(float value) { return 2 * bit_cast<u32>(value) - 1; }

  // Lanes that are APART each keep half of their blocks, and take over the other's part of those.
  template <int APART>
  void exchange() {
    if constexpr (APART < LANES) {
      constexpr int TWO = OWNERS > 1 ? 2 : 1, DEALT = OWNERS > 1 ? APART : 1;
      const bool is_odd = owner() & APART;
#pragma unroll
      for (int i = 0; i < (COUNT + TWO * DEALT - 1) / (TWO * DEALT); ++i) {
        const float even = largest[TWO * i], odd = largest[TWO * i + (TWO == 2 && (2 * i + 1) * APART < COUNT)];
        largest[i] = larger(is_odd ? odd : even, __shfl_xor_sync(~0u, is_odd ? even : odd, APART * STEP));
      }
      exchange<2 * APART>();
    }
  }

 public:
  // value(block, i) gives the thread's values, of which each block has SIZE.
  template <int SIZE, class Value>
  BlockScales(Constant<SIZE>, Value value) {
    u32 smallest[COUNT];
#pragma unroll
    for (int block = 0; block < COUNT; ++block) {
      largest[block] = tree<SIZE>([&](int i) { return fabs(value(block, i)); }, [](float x, float y) { return larger(x, y); });
      smallest[block] = tree<SIZE>([&](int i) { return rank(value(block, i)); }, [](u32 x, u32 y) { return least(x, y); });
    }
    exchange<1>();
#pragma unroll
    for (int block = 0; block < COUNT; ++block) {
      const float own = bit_cast<float>((269u << 23) - exponent(largest[block / OWNERS]));
      inverses[block] = OWNERS == 1 ? own : __shfl_sync(~0u, own, lane() + (block % OWNERS - owner()) * STEP);
      faint |= u32(smallest[block] < 2 * ((251u << 23) - bit_cast<u32>(inverses[block]))) << block;  // twice the bits of 2^-3 over the inverse
    }
#pragma unroll
    for (int apart = 1; apart < LANES; apart *= 2) faint |= __shfl_xor_sync(~0u, faint, apart * STEP);
  }

  float scaled(int block, float value) const { return value * inverses[block]; }

  // Calls visit(block, the bits of its scale) in the lanes that own it.
  template <class Visit>
  void for_each_own(Visit visit) const {
#pragma unroll
    for (int i = 0; i < OWN; ++i)
      if (const u32 block = i * OWNERS + owner(); block < COUNT) {
        const u32 scale = exponent(largest[i]) - ((COARSE ? 14 : 16) << 23) | faint >> block << 31, rare = largest[i] == 0 ? 0 : SPOILT;
        visit(block, (largest[i] > 0) & (largest[i] < 0x1p103f) ? scale : rare);
      }
  }
};
