// Online softmax or its gradient (see rule.cuh), of lines of any length: one pass REDUCES a line, and a
// second WRITES it. The second goes backwards, and so starts with what the first has left in the cache.
//
// Where lines are few, each is split among several blocks, and each pass is a launch of its own. The
// first leaves a Total for each split in `partials`, and every block of the second reduces them.
//% include "softmax/bundle.cuh"

constexpr bool REDUCES = ${ reduces }, WRITES = ${ writes };

KERNEL(THREADS, ${ resident }) streamed(const __grid_constant__ Arguments args) {
  Index turn = REDUCES ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const Index splits = ${ grid.splits }, split = take(turn, splits), chunks = ${ grid.chunks };
  const Index own_chunks = ceil_div(chunks - split, splits);  // they are `splits` apart
  const Bundle bundle{args, bundle_in(turn)};
//% if not (reduces and writes)
  const auto partial = [&](Index split, int line) {
    return static_cast<char*>(args.partials) + (((u64(turn) * LINES + line) * splits + split) * LANES + lane()) * SLOT_BYTES;
  };
  static_assert(TEAM == THREADS);
//% endif
  pdl_sync();

  Total totals[LINES];
//% if reduces
#pragma unroll 1
  for (Index i = 0; i < own_chunks; ++i) {
    Chunk loaded = bundle.load(split + i * splits);
#pragma unroll
    for (int line = 0; line < LINES; ++line) totals[line] = totals[line] + Total::of<false>(loaded.terms[line]);
  }
//% else
  for (Index other = worker(); other < splits; other += WORKERS)
#pragma unroll
    for (int line = 0; line < LINES; ++line) totals[line] = totals[line] + load_global<Total>(partial(other, line));
//% endif
#pragma unroll
  for (int line = 0; line < LINES; ++line) totals[line] = Total::joined({totals[line]});
  join(totals);

//% if writes
  Normaliser normalisers[LINES];
#pragma unroll
  for (int line = 0; line < LINES; ++line) normalisers[line] = Normaliser(totals[line]);
#pragma unroll 1
  for (Index i = own_chunks; i--;) {
    Chunk loaded = bundle.load(split + i * splits);
#pragma unroll
    for (int line = 0; line < LINES; ++line)
#pragma unroll
      for (Term& term : loaded.terms[line]) term = normalisers[line].ready(term);
    bundle.store(split + i * splits, loaded, normalisers);
  }
//% else
#pragma unroll
  for (int line = 0; line < LINES; ++line)
    if (worker() == 0) store_global(partial(split, line), totals[line]);
//% endif
}
