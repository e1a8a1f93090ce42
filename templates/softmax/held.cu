// Softmax or its gradient (see rule.cuh), of lines that fit in registers: each element is read once.
// A line belongs to part of a warp, to a block, or to a cluster of BLOCKS that hold a chunk each.
// Where lines are short, a thread takes TURNS bundles at once, to have enough loads in flight.
//% include "softmax/bundle.cuh"

constexpr int TURNS = ${ grid.turns };
static_assert((TURNS == 1 || WARPS == 1) && (BLOCKS == 1 || TEAM == THREADS));

KERNEL(THREADS, ${ resident }) held(const __grid_constant__ Arguments args) {
  const Index chunk = blockIdx.x % BLOCKS;
  const auto bundle = [&](int turn) { return Bundle{args, bundle_in(Index(blockIdx.x / BLOCKS) * TURNS + turn)}; };
  pdl_sync();

  Chunk loaded[TURNS];
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) loaded[turn] = bundle(turn).load(chunk);
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    Total partials[LINES], totals[LINES];
    Normaliser normalisers[LINES];
#pragma unroll
    for (int line = 0; line < LINES; ++line) totals[line] = partials[line] = Total::of<true>(loaded[turn].terms[line]);
    join(totals);
#pragma unroll
    for (int line = 0; line < LINES; ++line) normalisers[line] = WARPS == 1 ? Normaliser(totals[line]) : Normaliser(totals[line], partials[line]);
    bundle(turn).store(chunk, loaded[turn], normalisers);
  }
}
