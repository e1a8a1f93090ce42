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
inline u32 plane(const Arguments& args, u32 channel) { return shared_base() + channel * plane_bytes(args) + channel / 8 * ${ plane_skew }; }

// Stores neighbours in a row of one plane. A row is aligned to only 8 bytes.
template <int WORDS>
inline void store_row(u32 to, Pack<u32, WORDS> words) {
  if constexpr (WORDS <= 2) store_shared(to, words);
  else store_shared(to, Pack<u32, 2>{words[0], words[1]}), store_shared(to + 8, Pack<u32, 2>{words[2], words[3]});
}

// Stores the channels of two neighbouring pixels, as a word in each of COUNT planes.
template <int COUNT, class Vector>
inline void store_columns(const Arguments& args, u32 to, Vector left, Vector right) {
#pragma unroll
  for (int v = 0; v < COUNT; ++v) store_shared(to + v * plane_bytes(args), __byte_perm(left[v / 2], right[v / 2], v % 2 ? 0x7632 : 0x5410));
}

// Copies the box at `corner` to the planes, with zeros for what is outside the array.
// A thread has all the loads of a piece in flight at once, and transposes it in its registers.
template <class Box>
inline void stage(Box box, Cell corner, Index thread) {
  constexpr int LOADS = Box::PIECE_COLUMNS / Box::COLUMN_VECTOR, LENGTH = Box::PIECE_CHANNELS * Box::COLUMN_VECTOR;
  using Vector = Pack<u32, ceil_div(LENGTH, 2)>;
#pragma unroll 1
  for (Index piece = thread; piece < box.pieces(); piece += THREADS) {
    const Cell at = box.piece(piece);
    const Element* const from = opaque(box.address(corner + at));
    const u32 to = opaque(plane(box.args, at.channel) + box.slot(at));
    Vector loaded[Box::PIECE_ROWS][LOADS] = {};
#pragma unroll
    for (int i = 0; i < Box::PIECE_ROWS * LOADS; ++i) {
      const Cell move{0, 0, i / LOADS * box.spacing(), i % LOADS};
      if (!box.inside(corner + at + move)) continue;
      if constexpr (LENGTH == 1) loaded[i / LOADS][i % LOADS][0] = load_global<u16>(from + box.offset(move));
      else loaded[i / LOADS][i % LOADS] = load_global<Vector>(from + box.offset(move));
    }
#pragma unroll
    for (int i = 0; i < Box::PIECE_ROWS; ++i) {
      const Offset y = i * box.spacing();
      if (at.row + y >= box.extent().row) continue;
      if constexpr (LOADS == 1) store_row(to + y * box.pitch(), loaded[i][0]);
      else store_columns<LENGTH>(box.args, to + y * box.pitch(), loaded[i][0], loaded[i][1]);
    }
  }
}
