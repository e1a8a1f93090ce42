//% import "common/walk.j2" as walk with context
// What the factorisations share: the batch, the scaling of its entries, and reflections.
using Real = ${ dtype.cuda };
using Bits = u${ 8 * dtype.itemsize };

constexpr u32 WARP = 32, ALL_LANES = ~0u, THREADS = ${ launch.threads };
//% set fraction_bits, bias = {"float32": (23, 127), "float64": (52, 1023)}[dtype.label]
constexpr int FRACTION_BITS = ${ fraction_bits }, BIAS = ${ bias };
constexpr Real EPSILON = Real(1) / (Bits(1) << FRACTION_BITS);

struct Batch {
  const Arguments& args;

  Index count() const { return ${ batch.count }; }
  const Real* matrix(Index i) const { return static_cast<const Real*>(args.a) + start(i)[0]; }
  Offset offset(Offset row, Offset column) const { return row * ${ batch.row_stride } + column * ${ batch.column_stride }; }
  Real entry(const Real* origin, int row, int column) const { return load_global<Real>(origin + offset(row, column)); }
${ walk.function("start", batch.starts) }
};

inline Real power_of_two(int exponent) { return bit_cast<Real>(Bits(exponent + BIAS) << FRACTION_BITS); }
inline Real not_a_number() { return bit_cast<Real>(~Bits(0) >> 1); }

// These integers are in the order of the magnitudes, with infinity and NaN last.
inline Bits magnitude(Real x) { return bit_cast<Bits>(x) & ~Bits(0) >> 1; }
inline Bits larger(Bits x, Bits y) { return x > y ? x : y; }

// Brings the largest entry to 2^40, exactly. No sum of squares then overflows, and one that is
// under `vanishing()`, where it would start to lose digits, is of entries too small to matter.
struct Scaling {
  int exponent;

  explicit Scaling(Bits largest) : exponent(int(largest >> FRACTION_BITS) - BIAS) {}
  bool is_finite() const { return exponent <= BIAS; }
  int shift() const { return least(40 - exponent, BIAS - 1); }
  Real applied(Real x) const { return x * power_of_two(shift()); }
  Real undone(Real x) const { return x * power_of_two(-shift()); }
};

inline Real vanishing() { return power_of_two(FRACTION_BITS + 1 - BIAS); }

// I - gain v v', which takes a vector to (image, 0, ..., 0). v is that vector with `lead` for its
// head. As in LAPACK, the image has the other sign than the head, unless the tail is 0 already.
struct Reflection {
  Real image, lead, gain;

  Reflection(Real head, Real tail_squared) : image(head), lead(0), gain(0) {
    const Real squared = fma(head, head, tail_squared);
    if (tail_squared > 0 && squared > vanishing()) {
      image = -copysign(sqrt(squared), head);
      lead = head - image;
      gain = 1 / fma(-image, head, squared);
    }
  }
};
