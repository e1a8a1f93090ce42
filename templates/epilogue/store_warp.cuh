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

// The warpgroup's side. With `KEEPS`, a few subtotals stay in registers from one tile to the next.
template <bool KEEPS>
class SubtileFiller {
  Subtiles subtiles;
  Subtotal subtotals[Epilogue::SUBTOTALS];

 public:
  explicit SubtileFiller(Subtiles subtiles) : subtiles(subtiles) {}

  void fill(const Arguments& args, Coord corner, Accumulators& acc) {
    const int row = threadIdx.x / 32 % 4 * 16;
    Epilogue epilogue({args}, {corner.batch, corner.row + row, corner.column});
    unrolled<SUBTILES>([&](auto index) {
      constexpr int BLOCK = block_of(index), STRIPE = stripe_of(index);
      subtiles.wait_until_full();
      epilogue.fill<STRIPE>(Subtile{subtiles.data()}, acc, BLOCK, row);
      arrive_as_warp(subtiles.empty());
      subtiles.advance();
      epilogue.finish<STRIPE>(BLOCK, KEEPS && Epilogue::SUBTOTALS <= 2 ? subtotals : nullptr);
    });
  }

  void finish(const Arguments& args) {
#pragma unroll
    for (Subtotal& each : subtotals) each.flush(args);
  }
};

class StoreWarp {
  static constexpr int STAGES = ${ stages.subtiles }, LAST = Epilogue::width(Epilogue::STRIPES - 1), WHOLE = Epilogue::width(0);
  const Output output;
  Subtiles subtiles;

  static Coord corner_of(int index, Coord corner) { return {corner.batch, corner.row + 64 * block_of(index), corner.column + stripe_of(index) * SUBTILE_COLUMNS}; }

  void prefetch(Coord corner) const {
    constexpr int HEIGHT = 64 * Accumulators::BLOCKS, WIDTH = Accumulators::WIDTH;
    output.prefetch_operands<TRANSPOSED ? WIDTH : HEIGHT, TRANSPOSED ? HEIGHT : WIDTH, false>(oriented(corner), lane(), 32);
  }
//% if output.subtile.staged

  // It fetches as many subtiles ahead of its drains as there are stages. Each lane remembers the subtile of one.
  Coord lent{};
  int lent_width = 0;

  void take_back() {
    auto of_stage = [&](auto value) { return __shfl_sync(~0u, value, subtiles.stage); };
    const Coord corner{of_stage(lent.batch), of_stage(lent.row), of_stage(lent.column)};
    const int width = of_stage(lent_width);
    subtiles.wait_until_empty();
    if (width == WHOLE) Subtile{subtiles.data()}.drain<WHOLE>(output, corner);
    else if (LAST != WHOLE && width) Subtile{subtiles.data()}.drain<LAST>(output, corner);
    __syncwarp();  // all lanes have drained what the next operands overwrite
  }

  void lend(Coord corner, int width) {
    if (lane() == subtiles.stage) lent = corner, lent_width = width;
    if (LAST == WHOLE || width == WHOLE) Subtile{subtiles.data()}.fetch<WHOLE>(output, corner);
    else Subtile{subtiles.data()}.fetch<LAST>(output, corner);
    cp_async_hold(subtiles.full());
    arrive_as_warp(subtiles.full());
  }

 public:
  StoreWarp(const Arguments& args, Subtiles subtiles) : output{args}, subtiles(subtiles) {}

  void serve(Coord corner) {
    prefetch(corner);
#pragma unroll 1
    for (int index = 0; index < SUBTILES; ++index, subtiles.advance()) take_back(), lend(corner_of(index, corner), Epilogue::width(stripe_of(index)));
  }

  void finish() {
#pragma unroll 1
    for (int stage = 0; stage < STAGES; ++stage, subtiles.advance()) take_back();
    cp_async_commit(), cp_async_wait<0>();
  }
//% else

 public:
  // With nothing to fetch, a subtile can be lent before its place is known.
  StoreWarp(const Arguments& args, Subtiles first) : output{args}, subtiles(first) {
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage, subtiles.advance()) arrive_as_warp(subtiles.full());
  }

  void serve(Coord corner) {
    prefetch(corner);
    unrolled<SUBTILES>([&](auto index) {
      subtiles.wait_until_empty();
      Subtile{subtiles.data()}.drain<Epilogue::width(stripe_of(index))>(output, corner_of(index, corner));
      arrive_as_warp(subtiles.full());
      subtiles.advance();
    });
  }

  void finish() {}
//% endif
};
