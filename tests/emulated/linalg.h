// The built-in functions of CUDA that only the factorisations use.
#pragma once


// A GPU's float32 result may be off by two in the last place, so this one always is off.
inline float rsqrt(float x) { return 1.0000001f / __builtin_sqrtf(x); }
inline double rsqrt(double x) { return 1 / __builtin_sqrt(x); }
