// NumPy's ufuncs, where C++ has none that means the same (see UFUNCS in ir/expression.py).
// The compiler is left no choice of what to fuse, so that all kernels round an epilogue alike.
//% for name, symbol, intrinsic in (("add", "+", "add"), ("subtract", "-", "sub"), ("multiply", "*", "mul"))
template <class T>
inline T ${ name }(T x, T y) { return x ${ symbol } y; }
inline float ${ name }(float x, float y) { return __f${ intrinsic }_rn(x, y); }
inline double ${ name }(double x, double y) { return __d${ intrinsic }_rn(x, y); }
//% endfor

// Unlike fmax and fmin, these keep a NaN.
template <class T>
inline T maximum(T x, T y) { return x > y || x != x ? x : y; }
template <class T>
inline T minimum(T x, T y) { return x < y || x != x ? x : y; }
inline float maximum(float x, float y) { return max_or_nan(x, y); }
inline float minimum(float x, float y) { return min_or_nan(x, y); }
//% if not function.is_basic

template <class T>
constexpr bool IS_FLOAT = T(0.5) != T(0) && T(0.5) != T(1);

template <class T>
inline T absolute(T x) {
  if constexpr (IS_FLOAT<T>) return fabs(x);
  else return x < 0 ? -x : x;
}

template <class T>
inline T invert(T x) { return ~x; }
inline bool invert(bool x) { return !x; }

template <class T>
inline T left_shift(T x, T bits) { return u64(bits) < 8 * sizeof(T) ? x << bits : 0; }
template <class T>
inline T right_shift(T x, T bits) { return u64(bits) < 8 * sizeof(T) ? x >> bits : x < 0 ? -1 : 0; }

// What a division that rounds toward zero leaves. An integer division by 0 gives 0.
template <class T>
inline T left_over(T x, T y) {
  if constexpr (IS_FLOAT<T>) return fmod(x, y);
  else return y == 0 || (y < 0 && y == T(-1)) ? 0 : x % y;
}

template <class T>
inline T modulo(T x, T y) {
  const T left = left_over(x, y);
  return left == 0 ? (y < 0 ? -T(0) : T(0)) : (left < 0) != (y < 0) ? left + y : left;
}

template <class T>
inline T floor_divide(T x, T y) {
  const T left = left_over(x, y), borrowed = left != 0 && (left < 0) != (y < 0);
  if constexpr (IS_FLOAT<T>) return y == 0 ? x / y : rint((x - left) / y) - borrowed;
  else return y == 0 ? 0 : y < 0 && y == T(-1) ? -x : x / y - borrowed;
}

template <class T>
inline T heaviside(T x, T at_zero) { return x > 0 ? 1 : x < 0 ? 0 : x == 0 ? at_zero : x; }

template <class T>
inline T logaddexp(T x, T y) { return add(maximum(x, y), log1p(exp(x == y ? T(0) : -fabs(x - y)))); }
template <class T>
inline T logaddexp2(T x, T y) { return add(maximum(x, y), x == y ? T(1) : multiply(log1p(exp2(-fabs(x - y))), T(1.4426950408889634))); }
//% endif
