// Softmax or its gradient, of lines that fit in registers: each element is read once.
// A line belongs to part of a warp, to a block, or to a cluster of BLOCKS that hold a piece each.
// Where lines are short, a thread takes TURNS bundles at once, to have enough loads in flight.
//% include "softmax/bundle.cuh"

constexpr int TURNS = ${ grid.turns };
static_assert((TURNS == 1 || WARPS == 1) && (BLOCKS == 1 || TEAM == THREADS));

KERNEL(THREADS, ${ resident }) held(const __grid_constant__ Arguments args) {
  const Index piece = blockIdx.x % BLOCKS;
  const auto bundle = [&](int turn) { return Bundle{args, bundle_in(Index(blockIdx.x / BLOCKS) * TURNS + turn)}; };
  pdl_sync();

  Piece loaded[TURNS];
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) loaded[turn] = bundle(turn).load(piece);
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    Total parts[LINES], totals[LINES];
    Finisher finishers[LINES];
#pragma unroll
    for (int line = 0; line < LINES; ++line) totals[line] = parts[line] = Total::of<true>(loaded[turn].terms[line]);
    join(totals);
#pragma unroll
    for (int line = 0; line < LINES; ++line) finishers[line] = WARPS == 1 ? Finisher(totals[line]) : Finisher(totals[line], parts[line]);
    bundle(turn).store(piece, loaded[turn], finishers);
  }
}
