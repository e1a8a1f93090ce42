constexpr float FAINT = 0.5f;  // a scaled value under this has bits below the last of a float16

// The power of two that brings a largest magnitude to [2^14, 2^15). One below 2^-100 gets the scale
// of one there, so that no sum that counts can underflow. Zeros have the scale 0.
inline u32 exponent_for(float largest) { return bit_cast<u32>(fmax(largest, 0x1p-100f)) >> 23; }
inline float scale_for(float largest) { return largest ? bit_cast<float>(exponent_for(largest) - 14 << 23) : 0; }
inline float inverse_scale_for(float largest) { return bit_cast<float>(268 - exponent_for(largest) << 23); }
