// Of the magnitudes of one channel's values.
struct Norms {
  float largest, sum;
};

inline Norms norms_at(const void* array, Offset channel) { return load_global<Norms>(static_cast<const Norms*>(array) + channel); }
