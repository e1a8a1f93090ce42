// Reads an operand in place, whatever its strides, and makes a stage of it.
//% include "gather/stage.cuh"
//% include "emulation/fp16x3.cuh"

// What one warp takes of a stage at a time. Its lanes form a grid, and each has LINE_PASSES lines, a
// grid apart, by CHUNK_PASSES neighbouring chunks. A unit holds all the values that share a scale.
template <class Panel>
class Unit {
  using Element = typename Panel::Element;
  using Vector = Pack<Element, Panel::VECTOR>;
  static constexpr int CHUNK = Panel::CHUNK, LINE_PASSES = Panel::LINE_PASSES, COLUMNS = Panel::CHUNK_PASSES * CHUNK;
  static constexpr int LINE_LANES = Panel::LINE_LANES, CHUNK_LANES = 32 / LINE_LANES;
  static constexpr int LINE_STEP = Panel::LINES_FIRST ? 1 : CHUNK_LANES, CHUNK_STEP = Panel::LINES_FIRST ? LINE_LANES : 1;  // in lanes
  static constexpr u32 LINES = LINE_LANES * LINE_PASSES, CHUNKS = CHUNK_LANES * Panel::CHUNK_PASSES, ACROSS = ceil_div<u32>(Panel::CHUNKS, CHUNKS);

  const Window window;
  const u32 line, chunk;  // the thread's first, within the stage
  const u32 first_byte = opaque(line * Panel::LINE_PITCH + chunk * Panel::CHUNK_PITCH);
  Vector vectors[LINE_PASSES][COLUMNS / Panel::VECTOR] = {};

  u32 byte(int i, int j) const { return first_byte + i * LINE_LANES * Panel::LINE_PITCH + j * Panel::CHUNK_PITCH / CHUNK; }

  bool is_in_stage(int i, int j) const {
    return (Panel::MN_MAJOR && Panel::TAPS > 1 ? line + i * LINE_LANES < window.lines : Panel::LINES % LINES == 0 || line + i * LINE_LANES < Panel::LINES) & (Panel::CHUNKS % CHUNKS == 0 || chunk + j / CHUNK < Panel::CHUNKS);
  }

  template <class Visit>
  void for_each_vector_from(const Panel& panel, Index column, Visit visit) const {
    constexpr int SPAN = Panel::LITERAL_COLUMNS ? COLUMNS : Panel::EVEN_COLUMNS;  // the columns that are literals apart
    constexpr int RUN = Panel::EVEN_LINES ? LINE_PASSES : 1;  // and the lines
#pragma unroll
    for (int top = 0; top < LINE_PASSES; top += RUN) {
      const auto start = panel.batch(window.batch) + panel.line(window.line + line + top * LINE_LANES);
#pragma unroll
      for (int first = 0; first < COLUMNS; first += SPAN) {
        const auto far = Panel::LITERAL_COLUMNS ? start : start + panel.column(column + first);
        const Element* const data = opaque(panel.data() + far[0]);
#pragma unroll
        for (int i = top; i < top + RUN; ++i) {
          const u32 own = line + i * LINE_LANES;
          const bool exists = !Panel::RAGGED_LINES || (own < window.lines) & (window.line + own < panel.lines());
#pragma unroll
          for (int j = first; j < first + SPAN; j += Panel::VECTOR) {
            const auto near = panel.line((i - top) * LINE_LANES) + (Panel::LITERAL_COLUMNS ? panel.column(column + j) : (j - first) * panel.next_column());
            visit(i, j, data + near[0], exists & panel.inside(far + near) & (!Panel::RAGGED || column + j < panel.columns()));
          }
        }
      }
    }
  }

  // Calls visit(i, j, address, whether there is anything there). Where columns are few and unevenly
  // spaced, each unit has code of its own, in which their places are literals.
  template <class Visit>
  void for_each_vector(const Panel& panel, Visit visit) const {
    if constexpr (!Panel::LITERAL_COLUMNS) for_each_vector_from(panel, window.column + chunk * CHUNK, visit);
    unrolled<ceil_div(Panel::LITERAL_COLUMNS, COLUMNS)>([&](auto group) {
      if ((window.column + chunk * CHUNK) / COLUMNS == group) for_each_vector_from(panel, group * COLUMNS, visit);
    });
  }

  template <class Visit>
  static void for_each_chunk(Visit visit) {
#pragma unroll
    for (int j = 0; j < COLUMNS; j += CHUNK)
#pragma unroll
      for (int i = 0; i < LINE_PASSES; ++i) visit(i, j);
  }

  // A halo's value has no one place along K, so its channel and its pixel stand for that. Neither depends
  // on how many taps share the halo, and so nor do the bits.
  u32 first_draw(const Panel& panel, int i) const {
    if constexpr (Panel::MN_MAJOR) return opaque<u32>(window.line + line + i * LINE_LANES);
    else if constexpr (Panel::TAPS == 1) return opaque<u32>(window.column + chunk * CHUNK);
    else {
      const auto at = panel.batch(window.batch) + panel.line(window.line + opaque(line) + i * LINE_LANES) + panel.column(window.column);
      u32 draw = 0;
#pragma unroll
      for (int axis = 1; axis < sizeof(at) / sizeof(Offset); ++axis) draw = (draw + u32(at[axis])) * 0x2c9277b5u;
      return draw + u32(window.column / (Panel::OTHER_TAPS * Panel::BLOCK) * Panel::BLOCK) + chunk * CHUNK;
    }
  }

  template <class Put>
  void store_split(const Panel& panel, Put put, u32 salt) const {
    constexpr bool BY_COLUMN = Panel::MN_MAJOR, DITHERED = Panel::DITHERED;
    BlockScales<BY_COLUMN ? COLUMNS : LINE_PASSES, BY_COLUMN ? LINE_LANES : CHUNK_LANES, BY_COLUMN ? LINE_STEP : CHUNK_STEP, DITHERED, Panel::IS_B> scales(
        Constant<BY_COLUMN ? LINE_PASSES : COLUMNS>{}, [&](int block, int i) { return BY_COLUMN ? value(i, block) : value(block, i); });
    u32 draws[LINE_PASSES];
#pragma unroll
    for (int i = 0; i < LINE_PASSES; ++i) draws[i] = i && (BY_COLUMN || Panel::TAPS == 1) ? draws[0] + BY_COLUMN * i * LINE_LANES : first_draw(panel, i);
    for_each_chunk([&](int i, int first) {
      Pack<u32, 4> high, low;
#pragma unroll
      for (int j = first; j < first + CHUNK; j += 2) {
        const Dither dither(draws[i] + (BY_COLUMN ? 0 : j - j % (DITHERED ? CHUNK / 2 : CHUNK)), salt);
        const float even = scales.scaled(BY_COLUMN ? j : i, value(i, j)), odd = scales.scaled(BY_COLUMN ? j + 1 : i, value(i, j + 1));
        split<DITHERED>(even, odd, dither, BY_COLUMN ? 0 : j, high[j % CHUNK / 2], low[j % CHUNK / 2]);
      }
      if (is_in_stage(i, first)) put(byte(i, first), high), put(byte(i, first) + Panel::LOW, low);
    });
    scales.for_each_own([&](u32 block, u32 scale) {
      const u32 mn = BY_COLUMN ? chunk * CHUNK + block : line + block * LINE_LANES;
      if (mn >= (BY_COLUMN ? Panel::CHUNKS * CHUNK : Panel::LINES)) return;
      if constexpr (Panel::IS_B) put(scale_offset<Panel>(mn), u8(scale >> 24));
      else put(scale_offset<Panel>(mn), scale);
    });
  }

 public:
  // The thread's values go by line pass `i` and column `j`.
  Element value(int i, int j) const { return vectors[i][j / Panel::VECTOR][j % Panel::VECTOR]; }

  // Takes value_of(i, j) for each value, in place of a load.
  template <class Value>
  void fill(Value value_of) {
#pragma unroll
    for (int i = 0; i < LINE_PASSES * COLUMNS; ++i) vectors[i / COLUMNS][i % COLUMNS / Panel::VECTOR][i % Panel::VECTOR] = value_of(i / COLUMNS, i % COLUMNS);
  }

  static u32 count(const Window& window) { return ceil_div(window.lines, LINES) * ACROSS; }

  Unit(const Window& window, u32 index)
      : window(window), line(index / ACROSS * LINES + lane() / LINE_STEP % LINE_LANES), chunk(index % ACROSS * CHUNKS + lane() / CHUNK_STEP % CHUNK_LANES * Panel::CHUNK_PASSES) {}

  // Starts the copies of a raw unit, which need no registers.
  void copy(const Panel& panel, u32 stage) const {
    for_each_vector(panel, [&](int i, int j, const Element* from, bool exists) { cp_async<sizeof(Vector)>(stage + byte(i, j), from, exists, is_in_stage(i, j)); });
  }

  template <bool PREFETCH = false>
  void load(const Panel& panel) {
    for_each_vector(panel, [&](int i, int j, const Element* from, bool exists) {
      if (!exists) return;
      if constexpr (PREFETCH) vectors[i][j] = bit_cast<Vector>(load_with_prefetch(from));
      else vectors[i][j / Panel::VECTOR] = load_global<Vector>(from);
    });
  }

  // Calls put(byte in the stage, value) for all that the loaded unit adds to the stage.
  template <class Put>
  void store(const Panel& panel, Put put, u32 salt = Panel::SALT) const {
    if constexpr (Panel::SPLIT && !Panel::RAW) store_split(panel, put, salt);
    else
      for_each_chunk([&](int i, int first) {
        Pack<Element, CHUNK> values;
#pragma unroll
        for (int j = 0; j < CHUNK; ++j) values[j] = for_tensor_cores(value(i, first + j));
        if (is_in_stage(i, first)) put(byte(i, first), values);
      });
  }
};

// A warp calls put(byte in the stage, entry) for each entry of a halo's table, if it has one.
template <class Panel, class Put>
inline void store_table(const Panel& panel, Index k_tile, Put put) {
  if constexpr (Panel::MN_MAJOR && Panel::TAPS > 1)
#pragma unroll
    for (u32 first = 0; first < Panel::PIXELS; first += 32)
      put(table_offset<Panel>(first + lane()), u16(16 * lines_on(panel, k_tile / Panel::USES * Panel::PIXELS, first + lane())));
}
