// A warp's MMAs for one k-tile. A comes from registers (see rows.cuh).

// From one core matrix of B to the next.
constexpr u32 ALONG_K = PanelB::MN_MAJOR ? 128 : PanelB::CHUNK_PITCH, ALONG_N = PanelB::MN_MAJOR ? PanelB::CHUNK_PITCH : 128;

// Calls visit(part of A, part of B, slice) for each product, the small terms first.
template <class Visit>
inline void for_each_product(Visit visit) {
#pragma unroll
  for (int slice = 0; slice < SLICES * SPLIT; ++slice) visit(PARTS - 1, 0, slice), visit(0, PARTS - 1, slice);
#pragma unroll
  for (int slice = 0; slice < SLICES; ++slice) visit(0, 0, slice);
}

// `Columns` is a stage of B, as the MMAs name it. The products overwrite the sums under FP16x3, and add to
// them otherwise. `finish` waits for them.
//% if wgmma
struct Columns {
  u32 descriptor;  // its low word
  explicit Columns(u32 stage) : descriptor(opaque((stage & 0x3ffff) / 16 + (ALONG_K / 16 << 16))) {}
};

template <class Meanwhile>
inline void start_products(Operands& a, Columns b, Accumulators& sums, Meanwhile meanwhile) {
  // Loads queue up behind the MMAs. Only FP16x3 on a split stage has the time to wait for all of those.
  constexpr int PRODUCTS = SLICES * (1 + 2 * SPLIT), BEFORE_MEANWHILE = SPLIT && !PanelA::RAW ? PRODUCTS : least(3, PRODUCTS);
  int issued = 0;
  wgmma_fence();
  for_each_product([&](int part_a, int part_b, int slice) {
    const u64 descriptor = b.descriptor + (part_b * PanelB::LOW + 2 * slice * ALONG_K) / 16 | u64(ALONG_N / 16) << 32;
#pragma unroll
    for (int i = 0; i < Accumulators::BLOCKS; ++i) wgmma<PanelB::MN_MAJOR>(Element{}, sums.blocks[i], a.slices[i][part_a][slice], descriptor, !SPLIT || issued);
    if (++issued == BEFORE_MEANWHILE) meanwhile();
  });
  wgmma_commit();
}

inline void finish_products(Accumulators& sums) {
  wgmma_wait<0>();
  Accumulators::for_each([&](int i, int j) { fence_operand(sums(i, j)); });
}
//% else
struct Columns {
  u32 own;  // the lane's first line
  explicit Columns(u32 stage) : own(stage + lane() / 16 * ALONG_N + lane() / 8 % 2 * ALONG_K + lane() % 8 * 16) {}
};

template <class Meanwhile>
inline void start_products(Operands& a, Columns columns, Accumulators& sums, Meanwhile meanwhile) {
  meanwhile();
  if constexpr (SPLIT) sums = {};
#pragma unroll
  for (int j = 0; j < Accumulators::WIDTH / 8; j += 2) {
    Pack<u32, 4> b[PARTS][SLICES];
#pragma unroll
    for (int i = 0; i < PARTS * SLICES; ++i) b[i % PARTS][i / PARTS] = ldmatrix<PanelB::MN_MAJOR>(columns.own + j * ALONG_N + i % PARTS * PanelB::LOW + i / PARTS * 2 * ALONG_K);
    for_each_product([&](int part_a, int part_b, int slice) {
#pragma unroll
      for (int i = 0; i < 2 * Accumulators::BLOCKS; ++i)
        mma(Element{}, &sums.blocks[i / 2][4 * (j + i % 2)], a.slices[i / 2][part_a][slice], b[part_b][slice][i % 2 * 2], b[part_b][slice][i % 2 * 2 + 1]);
    });
  }
}

inline void finish_products(Accumulators&) {}
//% endif
