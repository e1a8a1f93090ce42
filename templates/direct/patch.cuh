//% import "common/walk.j2" as walk with context
//% import "direct/segment.j2" as segment with context
// A thread's patch: DOWN by ACROSS pixels of all FILTERS filters of its GROUPS groups. It goes through
// the image rows under them once, holds a segment of each in registers, and slides the filters along.
// Outer taps, which are those along the depth and the blocks of a long row, count as further channels.
struct Coord {
  Index batch, row, column;
};
//% include "epilogue/output.cuh"
using Element = ${ c.a.dtype.cuda };
using Accumulator = Output::Accumulator;
${ segment.declare_pixel(c.a) }
${ segment.declare_walks("Images", images) }
${ segment.declare_walks("Filters", filters) }
${ segment.declare_walks("Results", results) }

constexpr int THREADS = ${ launch.threads }, DOWN = ${ patch[0] }, ACROSS = ${ patch[1] }, FILTERS = ${ c.n };
constexpr int GROUPS = ${ groups }, VECTOR = ${ pixels.vector }, CHANNELS = VECTOR / GROUPS;  // what a vector holds
constexpr int TAPS_DOWN = ${ c.sizes.r }, TAPS_ACROSS = ${ c.sizes.s };
//% set down, across = c.a.bounds[-2:]
constexpr int STRIDE_DOWN = ${ down.coordinate["p"] }, STRIDE_ACROSS = ${ across.coordinate["q"] };
constexpr int DILATION_DOWN = ${ down.coordinate["r"] }, DILATION_ACROSS = ${ across.coordinate["s"] };
constexpr int IMAGE_ROWS = (DOWN - 1) * STRIDE_DOWN + (TAPS_DOWN - 1) * DILATION_DOWN + 1;

// The indices of a thread's first result.
struct Corner {
  Index batch, image, plane, down, across;
};

inline Pixel first_pixel(const Arguments& args, Corner corner) {
  const Images images{args};
  return images.batch(corner.batch) + images.image(corner.image) + images.plane(corner.plane) + images.down(corner.down) + images.across(corner.across);
}

using AccumulatorRow = Accumulator[ACROSS][FILTERS][GROUPS];

// Slides one row of the filters, which starts at `first`, along a segment. In a strided dgrad, each phase of
// the stride counts as a filter, and skips the taps that it lacks.
template <class Segment>
inline void add_row(const Arguments& args, AccumulatorRow& acc, const Segment& segment, Place<${ c.b.forms | length }> first) {
  const Filters filters{args};
  const Element* row = opaque(static_cast<const Element*>(args.b) + first[0]);
#pragma unroll
  for (int s = 0; s < TAPS_ACROSS; ++s)
#pragma unroll
    for (int k = 0; k < FILTERS; ++k) {
      const auto move = filters.tap_across(s) + filters.filter(k), at = first + move;
      if (!(${ walk.inside(c.b.bounds) })) continue;
      const auto weights = widened(load_global<Pack<Element, VECTOR>>(row + move[0]));
#pragma unroll
      for (int v = 0; v < VECTOR; ++v)
#pragma unroll
        for (int q = 0; q < ACROSS; ++q)
          acc[q][k][v % GROUPS] = fma(segment[q * STRIDE_ACROSS + s * DILATION_ACROSS][v], weights[v], acc[q][k][v % GROUPS]);
    }
}

// Accumulates all products of the `y`th image row under the patch.
template <class Segment>
inline void add_image_row(const Arguments& args, AccumulatorRow (&acc)[DOWN], const Segment& segment, int y, Index batch, Index channel) {
  const Filters filters{args};
#pragma unroll
  for (int p = 0; p < DOWN; ++p) {
    const int reach = y - p * STRIDE_DOWN, r = reach / DILATION_DOWN;
    if (reach >= 0 && reach % DILATION_DOWN == 0 && r < TAPS_DOWN)
      add_row(args, acc[p], segment, filters.batch(batch) + filters.channel(channel) + filters.tap_down(r));
  }
}

// Stores vectors along whichever of a row's three axes are contiguous, one set of channels after another.
inline void store_patch(const Arguments& args, Corner corner, const AccumulatorRow (&acc)[DOWN], bool is_there = true) {
  constexpr int Q = ${ stored.q }, K = ${ stored.k }, G = ${ stored.g }, PER_ROW = ACROSS / Q;
  const Results results{args};
  const auto first = results.batch(corner.batch) + results.image(corner.image) + results.plane(corner.plane) + results.down(corner.down) + results.across(corner.across);
  auto has = [&](int line) { return is_there & (corner.down + line / PER_ROW < ${ c.sizes.p }) & (corner.across + line % PER_ROW * Q < ${ c.sizes.q }); };
  unrolled<FILTERS / K * GROUPS / G>([&](int set) {
    const int g = set % (GROUPS / G) * G, k = set / (GROUPS / G) * K;
    auto q = [&](int line, int j) { return line % PER_ROW * Q + j / K % Q; };
    auto at = [&](int line, int j) { return first + results.down(line / PER_ROW) + results.across(q(line, j)) + results.filter(k + j % K) + results.group(g + j % G); };
    Output{args}.store<DOWN * PER_ROW, Q * K * G, true, K * G, ${ sharers }>(at, has, [&](int line, int j) { return acc[line / PER_ROW][q(line, j)][k + j % K][g + j % G]; });
  });
}
