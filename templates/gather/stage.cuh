// The layout of a stage in shared memory.
//
// A panel is an operand as lines of columns. The lines are its M or N and the columns its K, or the other
// way round if MN_MAJOR. With a halo, the lines are the pixels of the padded image, and each of the TAPS
// finds its own among them. A stage holds LINES by CHUNKS of columns.
//
// A stage that tensor cores can take has chunks of 16 bytes, as [chunk][line], so that any 8 neighbouring
// lines of a chunk are a core matrix. Under FP16x3 the high halves are followed by the LOW ones, and
// the TAIL holds a scale for each M or N.
//
// A RAW stage holds the operand's own values, which consumers pick one by one.

// The part of a panel that a stage holds.
struct Window {
  Index batch, line, column;
  u32 lines;
};

// The lines from those of one pixel to those of one `further` on.
template <class Panel>
inline u32 lines_on(const Panel& panel, Index pixel, u32 further) {
  return Panel::TAPS == 1 ? further : panel.line_of_pixel(pixel + further)[0] - panel.line_of_pixel(pixel)[0];
}

template <class Panel>
inline Window window_of(const Panel& panel, Index batch, Index first_mn, Index k_tile) {
  constexpr u32 PIXELS = Panel::PIXELS;
  const Index k = k_tile / Panel::USES * (Panel::USES * Panel::DEPTH), pixel = Panel::MN_MAJOR ? k : first_mn, column = Panel::MN_MAJOR ? first_mn : k;
  if constexpr (Panel::TAPS == 1) return {batch, pixel, column, PIXELS};
  return {batch, Index(panel.line_of_pixel(pixel)[0]), column / (Panel::TAPS * Panel::BLOCK) * Panel::BLOCK, lines_on(panel, pixel, PIXELS - 1) + panel.reach() + 1};
}

// B's scales are bytes, and those of one lane's columns lie together.
// An MN-major A has a tail in each chunk, so that a stage is any few chunks in a row.
template <class Panel>
constexpr u32 scale_offset(u32 mn) {
  return Panel::TAIL + (Panel::IS_B ? mn / 2 % 4 * (Panel::TILE_MN / 4) + mn / 8 * 2 + mn % 2 : Panel::MN_MAJOR ? mn / 8 * Panel::CHUNK_PITCH + mn % 8 * 4 : 4 * mn);
}

// With a halo, that tail goes on with the byte of each pixel's line. Those that one lane names in a k-tile lie together.
template <class Panel>
constexpr u32 table_offset(u32 pixel) { return Panel::TAIL + 32 + 2 * (pixel / 64 * 64 + pixel % 16 * 4 + pixel / 16 % 4); }

template <class Element>
inline Element for_tensor_cores(Element value) { return value; }
inline float for_tensor_cores(float value) { return bit_cast<float>(round_to_tf32(bit_cast<u32>(value))); }
