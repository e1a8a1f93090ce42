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
