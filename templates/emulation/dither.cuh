// Rounds up or down to 11 bits, so that the error's mean is 0. Rounding to nearest would give equal
// values equal errors, and those grow with the length of a sum instead of with its square root.
// The choices depend only on where a value is within its operand, so the same data gets the same bits.
struct Dither {
  static constexpr u32 DROPPED = 0x1fff;
  u32 state;

  explicit Dither(u32 seed) : state(seed * 0x9e3779b9u + 0xb5297a4du) {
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
