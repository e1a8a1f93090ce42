// Brings a warp's rows of A from a stage to registers, where each row can be any line of a halo.
constexpr int SLICES = DEPTH * sizeof(Element) / 32, PARTS = SPLIT ? 2 : 1;  // a slice is 32 bytes of K

struct Operands {
  Pack<u32, 4> slices[Accumulators::BLOCKS][PARTS][SLICES];  // the high halves, and then any low ones
  Pack<float, Accumulators::ROWS> scales;

  // A bit for each of the lane's rows whose high halves are all 0.
  u32 zero_rows() const {
    u32 nonzero = 0;
#pragma unroll
    for (int i = 0; i < Accumulators::ROWS * SLICES; ++i) {
      const auto& words = slices[i / SLICES / 2][0][i % SLICES];
      nonzero |= u32((words[i / SLICES % 2] | words[i / SLICES % 2 + 2]) & 0x7fff7fff ? 1 : 0) << i / SLICES;
    }
    nonzero |= __shfl_xor_sync(~0u, nonzero, 1);
    return ~(nonzero | __shfl_xor_sync(~0u, nonzero, 2));
  }
};

//% if mainloop.is_raw
// From a raw stage, each lane picks its own values, and splits them.
class RowLoader {
  static constexpr int PER = 4 / sizeof(Element), COUNT = DEPTH / 4, ROWS = Accumulators::ROWS;  // a row's values in a register, and in a lane
  static constexpr u32 COLUMN_PITCH = PanelA::CHUNK_PITCH / PanelA::CHUNK;
  static constexpr u32 K_PITCH = PanelA::MN_MAJOR ? PanelA::LINE_PITCH : COLUMN_PITCH, M_PITCH = PanelA::MN_MAJOR ? COLUMN_PITCH : PanelA::LINE_PITCH;
  static constexpr int VECTOR = K_PITCH == 4 ? PER : 1;
  u32 own;  // the byte of the lane's first value

 public:
  RowLoader(const Arguments&, Index, u32 first_row) : own(opaque((first_row + Accumulators::row(0)) * M_PITCH + lane() % 4 * PER * K_PITCH)) {}

  static constexpr bool FINDS_BY_LOADS = true, HAS_TABLE = false;
  struct Found { Pack<float, VECTOR> values[ROWS][COUNT / VECTOR]; };

  Found find(u32 stage, u32) const {
    Found found;
#pragma unroll
    for (int k = 0; k < COUNT; k += VECTOR)
#pragma unroll
      for (int i = 0; i < ROWS; ++i)
        found.values[i][k / VECTOR] = load_shared<Pack<float, VECTOR>>(stage + own + (i / 2 * Accumulators::PITCH + i % 2 * 8) * M_PITCH + (k / PER * 4 * PER + k % PER) * K_PITCH);
    return found;
  }

  Operands load(const Found& found, Index k_tile) const {
    auto value = [&](int i, int k) { return found.values[i][k / VECTOR][k % VECTOR]; };
    Operands a;
    auto word = [&](int part, int i, int k) -> u32& { return a.slices[i / 2][part][k / (2 * PER)][k / PER % 2 * 2 + i % 2]; };
//% if mainloop.is_split
    BlockScales<ROWS, 4, 1, false, false> scales(Constant<COUNT>{}, value);
#pragma unroll
    for (int k = 0; k < COUNT; k += 2) {
      const Dither dither(k_tile * DEPTH + lane() % 4 * COUNT + k / 8, PanelA::SALT);
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const float even = scales.scaled(i, value(i, k)), odd = scales.scaled(i, value(i, k + 1));
        split<false>(even, odd, dither, k, word(0, i, k), word(1, i, k));
      }
    }
    static_assert(ROWS == 2, "each lane must know the scales of all its rows");
    scales.for_each_own([&](int i, u32 scale) { a.scales[i] = bit_cast<float>(scale); });
//% else
#pragma unroll
    for (int k = 0; k < COUNT; ++k)
#pragma unroll
      for (int i = 0; i < ROWS; ++i) word(0, i, k) = round_to_tf32(bit_cast<u32>(value(i, k)));
//% endif
    return a;
  }
};
//% else
//% set tap_lines = mainloop.gathers.a.panel.tap_lines
//% if tap_lines
__constant__ const u32 TAP_LINES[] = {${ tap_lines | join(", ") }};

//% endif
// From a stage that tensor cores can take, with ldmatrix, for which each lane names one line of one chunk.
class RowLoader {
  static constexpr int BLOCKS = Accumulators::BLOCKS, TAPS = PanelA::TAPS;
  const Arguments* args;
  u32 own[BLOCKS], scales[Accumulators::ROWS], entry;  // bytes within a stage

  static u32 pixel() { return lane() / 16 * 8 + lane() % 8; }  // of a slice, if MN-major

 public:
  static constexpr bool HAS_TABLE = PanelA::MN_MAJOR && TAPS > 1, FINDS_BY_LOADS = HAS_TABLE;
  struct Found { u32 slices[SLICES][BLOCKS], scales; };

  RowLoader(const Arguments& args, Index tile_row, u32 first_row) : args(&args), entry(HAS_TABLE ? opaque(table_offset<PanelA>(pixel())) : 0) {
    const PanelA panel{args};
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) {
      const u32 row = first_row + Accumulators::PITCH * block + lane() % 16, group = tile_row / 8 % TAPS + row / 8;
      const u32 mn = PanelA::MN_MAJOR ? group / TAPS * 8 + row % 8 : lines_on(panel, tile_row, row);
      const u32 line = !PanelA::MN_MAJOR ? mn : TAPS > 1 ? panel.line_of_tap(group % TAPS)[0] : pixel();
      own[block] = opaque((PanelA::MN_MAJOR ? mn / 8 : lane() / 16) * PanelA::CHUNK_PITCH + 16 * line);
#pragma unroll
      for (int half = 0; half < 2 * SPLIT; ++half) scales[2 * block + half] = scale_offset<PanelA>(__shfl_sync(~0u, mn, 8 * half + lane() / 4));
    }
  }

  Found find(u32 stage, u32 use) const {
    const u32 tap = ${ 'TAP_LINES[use]' if tap_lines else 'PanelA::MN_MAJOR ? 0 : PanelA{*args}.line_of_tap(use)[0]' }, first = opaque(stage + 16 * tap);
    Found found{{}, opaque(stage + 4 * tap)};
    Pack<u16, 4> lines{};
    if constexpr (HAS_TABLE) lines = load_shared<Pack<u16, 4>>(stage + entry + use * DEPTH * sizeof(u16));
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice)
#pragma unroll
      for (int i = 0; i < BLOCKS; ++i) found.slices[slice][i] = first + HAS_TABLE * own[i] + (!PanelA::MN_MAJOR ? 2 * slice * PanelA::CHUNK_PITCH : TAPS > 1 ? lines[slice % 4] : 256 * slice);
    return found;
  }

  Operands load(const Found& found, Index) const {
    Operands a;
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice)
#pragma unroll
      for (int i = 0; i < BLOCKS * PARTS; ++i) a.slices[i / PARTS][i % PARTS][slice] = ldmatrix<PanelA::MN_MAJOR>(found.slices[slice][i / PARTS] + !HAS_TABLE * own[i / PARTS] + i % PARTS * PanelA::LOW);
#pragma unroll
    for (int i = 0; i < Accumulators::ROWS * SPLIT; ++i) a.scales[i] = load_shared<float>(found.scales + scales[i]);
    return a;
  }
};
//% endif
