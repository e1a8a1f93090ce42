//% import "direct/segment.j2" as segment with context
// Where a pixel is, and what lies beyond the edges of its image.
${ segment.declare_walks("Images", images) }
${ segment.declare_walks("Filters", filters) }

// A pixel's place is its offset, and then its coordinate along each axis that has edges.
constexpr int EDGED_AXES = ${ c.a.bounds | length };
using Site = Place<1 + EDGED_AXES>;

enum Boundary { CONSTANT, NEAREST, WRAP, REFLECT, MIRROR };
inline Boundary boundary([[maybe_unused]] const Arguments& args) { return Boundary(${ boundary }); }

// What the CONSTANT boundary puts all round.
inline Pixel fill([[maybe_unused]] const Arguments& args) {
  return {{/*% for name in fill %*/Real(args.${ name }), /*% endfor %*/}};
}

// The index in a line of `size` whose pixel any other boundary repeats at `i`.
inline Offset repeated(Boundary boundary, Offset i, Offset size) {
  if (boundary == NEAREST || size == 1) return i < 0 ? 0 : size - 1;
  const Offset doubles_the_edge = boundary == REFLECT, period = boundary == WRAP ? size : 2 * (size - 1 + doubles_the_edge);
  i += i < 0 ? period : i < period ? 0 : -period;
  if (Index(i) >= Index(period)) i = (i % period + period) % period;  // only if the line is shorter than the overhang
  return i < size ? i : period - doubles_the_edge - i;
}

// Moves a site into the image along its first AXES. It returns false if the fill lies there instead.
template <int AXES = EDGED_AXES>
inline bool bring_inside([[maybe_unused]] const Arguments& args, [[maybe_unused]] Site& at) {
//% for bound in c.a.bounds
  if (const Offset i = at[${ loop.index }], size = ${ bound.limit }; ${ loop.index } <= AXES && Index(i) >= Index(size)) {
    if (boundary(args) == CONSTANT) return false;
    at.parts[${ loop.index }] = repeated(boundary(args), i, size);
    at.parts[0] += (at[${ loop.index }] - i) * ${ bound.stride };
  }
//% endfor
  return true;
}

inline const StoredPixel* address(const Arguments& args, Offset offset) { return static_cast<const StoredPixel*>(args.a) + offset; }
