//% import "banded/box.j2" as box with context
// Shared memory has a plane for each of the block's channels, whatever the layout of the arrays.
// A plane holds a box of pixels and a box of taps, each as [image][row][column], and later the box of results.
using Element = ${ c.a.dtype.cuda };
constexpr int THREADS = ${ launch.threads }, WARPS = THREADS / 32, CHANNELS = ${ kernel.results.extent.channel };

struct Cell {
  Offset channel, image, row, column;

  Cell operator+(Cell b) const { return {channel + b.channel, image + b.image, row + b.row, column + b.column}; }
  Offset dot(Cell b) const { return channel * b.channel + image * b.image + row * b.row + column * b.column; }
  bool is_below(Cell end) const {
    return (Index(channel) < Index(end.channel)) & (Index(image) < Index(end.image)) & (Index(row) < Index(end.row)) & (Index(column) < Index(end.column));
  }
};

${ box.declare("Pixels", kernel.pixels, "a") }
${ box.declare("Taps", kernel.taps, "b") }
${ box.declare("Results", kernel.results) }

inline u32 plane_bytes(const Arguments& args) { return ${ kernel.plane_bytes }; }

// Neighbouring lanes may take neighbouring vectors of 8 channels, which the skew puts in other banks.
inline u32 plane(const Arguments& args, u32 channel) { return shared_base() + channel * plane_bytes(args) + channel / 8 * ${ kernel.plane_skew }; }

// Copies the box at `corner` to the planes, with zeros for what is outside the array.
// A thread has the loads of several pieces in flight, and transposes each in its registers.
template <class Box>
inline void stage(Box box, Cell corner) {
  constexpr int LOADS = Box::PIECE_COLUMNS / Box::COLUMN_VECTOR, LENGTH = Box::PIECE_CHANNELS * Box::COLUMN_VECTOR;
  constexpr int BATCH = least(${ kernel.in_flight } / (LOADS * ceil_div(LENGTH, 2)), ${ kernel.in_flight // 4 });
  using Vector = Pack<u32, ceil_div(LENGTH, 2)>;
#pragma unroll 1
  for (Index first = threadIdx.x; first < box.pieces(); first += BATCH * THREADS) {
    Vector loaded[BATCH][LOADS] = {};
#pragma unroll
    for (int i = 0; i < BATCH * LOADS; ++i) {
      const Index piece = first + i / LOADS * THREADS;
      const Cell at = corner + box.piece(piece) + Cell{0, 0, 0, i % LOADS};
      if (!((piece < box.pieces()) & box.inside(at))) continue;
      if constexpr (LENGTH == 1) loaded[i / LOADS][i % LOADS][0] = load_global<u16>(box.address(at));
      else loaded[i / LOADS][i % LOADS] = load_global<Vector>(box.address(at));
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (first + i * THREADS >= box.pieces()) continue;
      const Cell at = box.piece(first + i * THREADS);
      const u32 to = plane(box.args, at.channel) + box.slot(at);
      if constexpr (LOADS == 1) store_shared(to, loaded[i][0]);
      else {
#pragma unroll
        for (int v = 0; v < LENGTH; ++v)
          store_shared(to + v * plane_bytes(box.args), __byte_perm(loaded[i][0][v / 2], loaded[i][1][v / 2], v % 2 ? 0x7632 : 0x5410));
      }
    }
  }
}
