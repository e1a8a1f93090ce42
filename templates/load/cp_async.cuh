// Brings one operand's k-tile to shared memory: TILE_MN rows (its M or N) by one box of the K axes.
// Each position in the box has a slot there, its k within the k-tile. The padding reads as zero.
//
// The threads form a grid of ROW_LANES by SLOT_LANES that sweeps the tile in passes. A thread keeps
// the places of its few rows. A k-tile adds one entry of the offset table to them, and each pass adds
// a literal, so that a copy is one instruction where the box stays clear of the padding.
template <class Operand, int THREADS>
class Gather {
  using At = typename Operand::At;
  using Loaded = Pack<typename Operand::Element, Operand::VECTOR>;
  using Staged = Pack<typename Operand::Staged, Operand::VECTOR>;
  static constexpr int PASS_ROWS = Operand::ROW_LANES * Operand::ROW_VECTOR;
  static constexpr int ROW_PASSES = ceil_div(Operand::TILE_MN, PASS_ROWS);
  static constexpr int LANES = Operand::ROW_LANES * Operand::SLOT_LANES;
  static_assert(LANES <= THREADS);

  const Operand operand;
  At rows[ROW_PASSES];
  int first_row, rows_left;  // within the tile; and the operand's from that one on
  u32 shared, first_slot;  // the address of stage 0, and the thread's first byte within a stage
  Loaded held[ROW_PASSES][Operand::SLOT_PASSES];  // on the way, if copies are not ASYNC

  bool takes_part(int row_pass) const {
    return (LANES == THREADS || threadIdx.x < LANES) &
           ((row_pass + 1) * PASS_ROWS <= Operand::TILE_MN || first_row + row_pass * PASS_ROWS < Operand::TILE_MN);
  }

  u32 destination(int row_pass, int slot_pass, u32 stage) const {
    const u32 pass = row_pass * PASS_ROWS * Operand::ROW_PITCH + operand.pass_slot(slot_pass)[0] * Operand::SLOT_PITCH;
    return shared + stage + Operand::in_stage(first_slot, pass);
  }

  static Staged staged(const Loaded& loaded) {
    if constexpr (sizeof(Staged) == sizeof(Loaded)) {
      return bit_cast<Staged>(loaded);
    } else {
      Staged widened;
#pragma unroll
      for (int i = 0; i < Operand::VECTOR; ++i) widened[i] = widen(loaded[i]);
      return widened;
    }
  }

 public:
  // Rows past the operand's last repeat that one, or are zeros (ZEROS_PAST_END): their results are never stored.
  Gather(Operand operand, Index batch, Index tile_row, u32 shared) : operand(operand), shared(shared) {
    const u32 thread = LANES == THREADS ? threadIdx.x : threadIdx.x % LANES;
    const u32 lane = Operand::SLOTS_FIRST ? thread % Operand::SLOT_LANES : thread / Operand::ROW_LANES;
    first_row = (Operand::SLOTS_FIRST ? thread / Operand::SLOT_LANES : thread % Operand::ROW_LANES) *
                Operand::ROW_VECTOR;
    rows_left = int(least<Index>(operand.rows() - tile_row, Operand::TILE_MN)) - first_row;
    first_slot = first_row * Operand::ROW_PITCH + operand.lane_slot(lane)[0] * Operand::SLOT_PITCH;
#pragma unroll
    for (int i = 0; i < ROW_PASSES; ++i) {
      const Index row = least<Index>(tile_row + first_row + i * PASS_ROWS, operand.rows() - Operand::ROW_VECTOR);
      rows[i] = operand.batch(batch) + operand.row(row) + operand.lane(lane);
    }
  }

  // Starts the k-tile's copies into the stage at byte offset `stage`. One not `live` reads nothing.
  void start(Index k_tile, bool live, u32 stage) {
#pragma unroll
    for (int i = 0; i < ROW_PASSES; ++i) {
      const At row = rows[i] + operand.k_tile(k_tile);
      const auto* row_data = opaque(operand.data() + row[0]);
#pragma unroll
      for (int j = 0; j < Operand::SLOT_PASSES; ++j) {
        const auto* from = row_data + operand.pass(j)[0];
        const bool valid = live & (!Operand::ZEROS_PAST_END || i * PASS_ROWS < rows_left) & operand.inside(row + operand.pass(j));
        if constexpr (Operand::ASYNC) {
          cp_async<sizeof(Loaded), Operand::CACHED>(destination(i, j, stage), from, valid, takes_part(i));
        } else {
          held[i][j] = {};
          if (valid & takes_part(i)) held[i][j] = load_global<Loaded>(from);
        }
      }
    }
  }

  // Stores the copies that had to go through registers.
  void land(u32 stage) const {
    if constexpr (!Operand::ASYNC) {
#pragma unroll
      for (int i = 0; i < ROW_PASSES; ++i)
#pragma unroll
        for (int j = 0; j < Operand::SLOT_PASSES; ++j)
          if (takes_part(i)) store_shared(destination(i, j, stage), staged(held[i][j]));
    }
  }
};
