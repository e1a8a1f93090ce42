template <class T>
inline T most(T x, T y) { return x < y ? y : x; }

// Of the magnitudes of one channel's values. Scales need little more of the extremes than their exponents.
struct Norms {
  u16 top, bottom;  // the leading bits of the largest, rounded up, and the inverted ones of the smallest but 0
  float sum;

  template <int COUNT>
  static Norms of(const Pack<float, COUNT>& values) {
    float largest = 0, sum = 0;
    u32 bottom = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      largest = fmax(largest, fabs(values[i])), sum += fabs(values[i]);
      bottom = most(bottom, 0 - 2 * bit_cast<u32>(values[i]));
    }
    return {u16(bit_cast<u32>(largest) + 0xffff >> 16), u16(bottom >> 16), sum};
  }

  Norms operator+(Norms other) const { return {most(top, other.top), most(bottom, other.bottom), sum + other.sum}; }
  float largest() const { return bit_cast<float>(u32(top) << 16); }
  bool has_under(float limit) const { return bottom && bit_cast<float>(u32(0xffff - bottom) << 15) < limit; }
};

inline Norms norms_at(const void* array, Offset channel) { return bit_cast<Norms>(load_global<u64>(static_cast<const u64*>(array) + channel)); }
