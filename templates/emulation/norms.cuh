// The largest and the sum of the magnitudes of one channel's values.
struct Norms {
  float largest, sum;
};

inline Norms norms_at(const void* array, Offset channel) { return load_global<Norms>(static_cast<const Norms*>(array) + channel); }

// A channel also has a tally of its faint values. From MANY on it is no longer kept up, which would
// take an atomic for each.
constexpr u32 MANY = 1 << 12;
