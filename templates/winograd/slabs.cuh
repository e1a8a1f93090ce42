// Winograd's F(2, 3) makes a pair of output rows from the input rows d0 to d3 and the rows of taps g0 to g2:
//
//   y0 = (m1 + m2) / 2 + (d0 - d2) g0        m1 = (d1 + d2) (g0 + g1 + g2)
//   y1 = (m1 - m2) / 2 + (d3 - d1) g2        m2 = (d2 - d1) (g0 - g1 + g2)
//
// That is four products in place of six. Each is a GEMM of two slabs, over the channels and the taps of a row.
// An output still depends only on its own window, so a NaN reaches no further than it should.
//
// But m1 and m2 pair pixels with taps that they do not meet in that output, and the rounding errors of those
// terms stay. A pair of rows is therefore DIRECT, with its input rows as its slabs, wherever they could matter:
// - at the top and the bottom, where some of those terms belong to no output at all;
// - if one row of taps is far weaker than the others (see check_balance.cu);
// - if a value is huge or not finite, as infinities of both signs would meet.
enum Mode : u32 { TRANSFORMED, DIRECT, DIRECT_FROM_NOW };  // the last has slabs that must be made again

constexpr u32 IMAGE_SLABS = 4, FILTER_SLABS = 5;
constexpr float HUGE_VALUE = 0x1p100f;

// Which two slabs are multiplied. It travels as an index into the batch.
struct Sweep {
  Index pair;
  u32 image, filter;
  bool is_direct;

  Index batch() const { return ((pair * IMAGE_SLABS + image) * FILTER_SLABS + filter) * 2 + is_direct; }

  static Sweep of(Index batch) {
    const bool is_direct = take(batch, 2);
    const u32 filter = take(batch, FILTER_SLABS), image = take(batch, IMAGE_SLABS);
    return {batch, image, filter, is_direct};
  }
};

template <class Row>
inline float image_slab(u32 slab, bool is_direct, Row d) {
  return is_direct ? d(slab) : fma(d(slab < 2 ? 2 : 1), slab == 1 ? 1.0f : -1.0f, d(slab));
}

// The first three are the rows of taps themselves.
template <class Row>
inline float filter_slab(u32 slab, Row g) { return slab < 3 ? g(slab) : fma(g(1), slab == 3 ? 1.0f : -1.0f, g(0) + g(2)); }

inline u32* mode_of(const Arguments& args, Index pair) { return static_cast<u32*>(args.modes) + pair; }
//% if input_rows is defined

// Whether the sum of an output's row and a tap's is a row of the input. A direct pair skips those of the padding.
inline bool is_input_row(const Arguments& args, Offset row) { return Index(row + ${ input_rows.coordinate.start }) < Index(${ input_rows.limit }); }
//% endif
