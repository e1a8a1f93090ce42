// Softmax or its gradient, of lines of any length: one pass SUMS a line, and a second WRITES it.
// The second goes backwards, and so starts with what the first has left in the cache.
//
// Where lines are few, each is cut among several blocks, and each pass is a launch of its own.
// The first leaves a total for each cut in `parts`, and every block of the second adds them up.
//% include "softmax/bundle.cuh"

constexpr bool SUMS = ${ sums }, WRITES = ${ writes };

KERNEL(THREADS, ${ resident }) streamed(const __grid_constant__ Arguments args) {
  Index turn = SUMS ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const Index splits = ${ grid.splits }, split = take(turn, splits), pieces = ${ grid.pieces };
  const Index own_pieces = ceil_div(pieces - split, splits);  // they are `splits` apart
  const Bundle bundle{args, bundle_in(turn)};
//% if not (sums and writes)
  const auto part = [&](Index split, int line) {
    return static_cast<char*>(args.parts) + (((u64(turn) * LINES + line) * splits + split) * LANES + lane()) * SLOT_BYTES;
  };
  static_assert(TEAM == THREADS);
//% endif
  pdl_sync();

  Total totals[LINES];
//% if sums
#pragma unroll 1
  for (Index i = 0; i < own_pieces; ++i) {
    Piece loaded = bundle.load(split + i * splits);
#pragma unroll
    for (int line = 0; line < LINES; ++line) totals[line] = totals[line] + Total::of<false>(loaded.terms[line]);
  }
//% else
  for (Index other = worker(); other < splits; other += WORKERS)
#pragma unroll
    for (int line = 0; line < LINES; ++line) totals[line] = totals[line] + load_global<Total>(part(other, line));
//% endif
#pragma unroll
  for (int line = 0; line < LINES; ++line) totals[line] = Total::joined({totals[line]});
  join(totals);

//% if writes
  Finisher finishers[LINES];
#pragma unroll
  for (int line = 0; line < LINES; ++line) finishers[line] = Finisher(totals[line]);
#pragma unroll 1
  for (Index i = own_pieces; i--;) {
    Piece loaded = bundle.load(split + i * splits);
#pragma unroll
    for (int line = 0; line < LINES; ++line)
#pragma unroll
      for (Term& term : loaded.terms[line]) term = finishers[line].ready(term);
    bundle.store(split + i * splits, loaded, finishers);
  }
//% else
#pragma unroll
  for (int line = 0; line < LINES; ++line)
    if (worker() == 0) store_global(part(split, line), totals[line]);
//% endif
}
