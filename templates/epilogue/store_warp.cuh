// A store warp lends a warpgroup epilogue subtiles through a pipeline, with their operands in them, and drains each
// when it comes back. So the operands arrive during the tile's MMAs, and the results leave during the next tile's.
// `corner` is the element that the warpgroup's accumulators start at.
using Subtile = EpilogueSubtile<64>;
using Subtiles = Pipeline<${ stages.subtiles }, Subtile::BYTES>;
using Epilogue = FragmentEpilogue<Accumulators>;
constexpr int SUBTILES = Accumulators::BLOCKS * Epilogue::STRIPES;  // of a warpgroup's accumulators

// Their order. A channel's subtiles follow one another, so that few tallies are open at a time.
constexpr bool BY_STRIPES = Output::REDUCES && !Epilogue::CHANNELS_DOWN;
constexpr int block_of(int subtile) { return BY_STRIPES ? subtile % Accumulators::BLOCKS : subtile / Epilogue::STRIPES; }
constexpr int stripe_of(int subtile) { return BY_STRIPES ? subtile / Accumulators::BLOCKS : subtile % Epilogue::STRIPES; }

inline void fill_subtiles(const Output& output, Coord corner, Accumulators& acc, Subtiles& subtiles) {
  const int row = threadIdx.x / 32 % 4 * 16;
  Epilogue epilogue(output, {corner.batch, corner.row + row, corner.column});
  unrolled<SUBTILES>([&](auto index) {
    constexpr int BLOCK = block_of(index), STRIPE = stripe_of(index);
    subtiles.wait_until_full();
    epilogue.fill<STRIPE>(Subtile{subtiles.data()}, acc, BLOCK, row);
    arrive_as_warp(subtiles.empty());
    subtiles.advance();
    epilogue.finish<STRIPE>(BLOCK);
  });
}

class StoreWarp {
  static constexpr int LAST = Epilogue::width(Epilogue::STRIPES - 1), WHOLE = Epilogue::width(0);
  const Output output;
  Subtiles subtiles;
  Coord lent{};  // each lane remembers the subtile of one stage
  int lent_width = 0;

  void take_back() {
    auto of_stage = [&](auto value) { return __shfl_sync(~0u, value, subtiles.stage); };
    const Coord corner{of_stage(lent.batch), of_stage(lent.row), of_stage(lent.column)};
    const int width = of_stage(lent_width);
    subtiles.wait_until_empty();
    if (width == WHOLE) Subtile{subtiles.data()}.drain<WHOLE>(output, corner);
    else if (LAST != WHOLE && width) Subtile{subtiles.data()}.drain<LAST>(output, corner);
  }

  void lend(Coord corner, int width) {
    if (lane() == subtiles.stage) lent = corner, lent_width = width;
    if constexpr (Subtile::STAGES_OPERANDS) {
      __syncwarp();  // all lanes have drained what the operands overwrite
      if (LAST == WHOLE || width == WHOLE) Subtile{subtiles.data()}.fetch<WHOLE>(output, corner);
      else Subtile{subtiles.data()}.fetch<LAST>(output, corner);
      cp_async_hold(subtiles.full());
    }
    arrive_as_warp(subtiles.full());
  }

 public:
  StoreWarp(const Arguments& args, Subtiles subtiles) : output{args}, subtiles(subtiles) {}

  void serve(Coord corner) {
    constexpr int HEIGHT = 64 * Accumulators::BLOCKS, WIDTH = Accumulators::WIDTH;
    output.prefetch_operands<TRANSPOSED ? WIDTH : HEIGHT, TRANSPOSED ? HEIGHT : WIDTH, false>(oriented(corner), lane(), 32);
#pragma unroll 1
    for (int index = 0; index < SUBTILES; ++index, subtiles.advance()) {
      const int stripe = stripe_of(index);
      take_back();
      lend({corner.batch, corner.row + 64 * block_of(index), corner.column + stripe * SUBTILE_COLUMNS}, Epilogue::width(stripe));
    }
  }

  void finish() {
#pragma unroll 1
    for (int stage = 0; stage < ${ stages.subtiles }; ++stage, subtiles.advance()) take_back();
    if constexpr (Subtile::STAGES_OPERANDS) cp_async_commit(), cp_async_wait<0>();
  }
};
