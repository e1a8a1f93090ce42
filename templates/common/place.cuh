// Where an element is: N numbers, each linear in the element's indices. For an input they are its
// offset and the coordinates that may fall in the padding. Being linear, a place is the sum of one
// part for each group of axes, and each part is worked out only when its index changes.
template <int N>
struct Place {
  Offset parts[N];

  Offset operator[](int i) const { return parts[i]; }

  Place operator+(Place other) const {
#pragma unroll
    for (int i = 0; i < N; ++i) other.parts[i] += parts[i];
    return other;
  }

  friend Place operator*(Index count, Place move) {
#pragma unroll
    for (int i = 0; i < N; ++i) move.parts[i] *= Offset(count);
    return move;
  }
};

// Takes the index along the innermost axis off a flat index.
inline Index take(Index& flat, Index size) {
  const Index index = flat % size;
  flat /= size;
  return index;
}

// A dynamic size with its reciprocal, by which a division is as quick as by a constant.
struct Divisor {
  const u32 size, multiplier, shift;
  explicit Divisor(const Offset* sizes) : size(sizes[0]), multiplier(sizes[1]), shift(sizes[2]) {}
};

inline Index take(Index& flat, Divisor divisor) {
  const u32 whole = flat;
  flat = (u64(whole) * divisor.multiplier >> 32) + whole >> divisor.shift;
  return whole - flat * divisor.size;
}
