// The numbers of a filter. Each is a Pack of one part, or of a real and an imaginary part.
using Real = ${ arithmetic.real.cuda };
template <class Part, bool IS_COMPLEX>
using Number = Pack<Part, 1 + IS_COMPLEX>;

using StoredPixel = Number<${ c.a.dtype.real.cuda }, ${ c.a.dtype.is_complex }>;
using StoredWeight = Number<${ c.b.dtype.real.cuda }, ${ c.b.dtype.is_complex }>;
using Pixel = Number<Real, ${ c.a.dtype.is_complex }>;
using Weight = Number<Real, ${ c.b.dtype.is_complex }>;
using Sum = Number<Real, ${ c.a.dtype.is_complex or c.b.dtype.is_complex }>;

template <class T>
constexpr int PARTS = sizeof(T) / sizeof(Real);

inline Pixel to_pixel(StoredPixel stored) {
  Pixel pixel;
#pragma unroll
  for (int i = 0; i < PARTS<Pixel>; ++i) pixel[i] = Real(widen(stored[i]));
  return pixel;
}

inline Weight load_weight(const Arguments& args, Offset offset) {
  const auto stored = load_global<StoredWeight>(static_cast<const StoredWeight*>(args.b) + offset);
  Weight weight;
#pragma unroll
  for (int i = 0; i < PARTS<Weight>; ++i) {
    weight[i] = Real(widen(stored[i]));
//% if arithmetic.negligible
    if (!(fabs(weight[i]) > Real(${ arithmetic.negligible }))) weight[i] = 0;
//% endif
  }
  return weight;
}

inline Real multiply_add(Real x, Real w, Real sum) {
//% if not arithmetic.real.is_float
  return x * w + sum;
//% elif arithmetic.rounds_products
  return __dadd_rn(__dmul_rn(x, w), sum);
//% else
  return fma(x, w, sum);
//% endif
}

inline void accumulate(Sum& sum, Pixel x, Weight w) {
  constexpr bool CONJUGATES_X = ${ arithmetic.conjugates == "x" }, CONJUGATES_W = ${ arithmetic.conjugates == "w" };
  constexpr bool SKIPS_ZEROS = ${ arithmetic.skips_zeros };
#pragma unroll
  for (int j = 0; j < PARTS<Weight>; ++j)
#pragma unroll
    for (int i = 0; i < PARTS<Pixel>; ++i) {
      const bool is_negated = (i && j) ^ (i && CONJUGATES_X) ^ (j && CONJUGATES_W);
      if (!SKIPS_ZEROS || w[j] != 0) sum[i ^ j] = multiply_add(is_negated ? -x[i] : x[i], w[j], sum[i ^ j]);
    }
}
