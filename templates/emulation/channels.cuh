//% import "common/walk.j2" as walk with context
// For wgrad: the norms of the input channel behind an index of M, and of the output channel behind one of N.
//% include "emulation/scale.cuh"
//% include "emulation/norms.cuh"

struct Channels {
  const Arguments& args;
  Index m() const { return ${ scales.contraction.m }; }
  Index n() const { return ${ scales.contraction.n }; }
//% for name, along in scales.walks.items()
${ walk.function(name, along) }
//% endfor

  // Past the last channel, these give the last.
  Offset behind_row(Index in_batch, Index index) const { return batch(in_batch)[0] + least<Offset>(row(index)[0], ${ scales.channels } - 1); }
  Offset behind_column(Index in_batch, Index index) const { return batch(in_batch)[1] + least(index, n() - 1); }

  Norms of_row(Index in_batch, Index index) const { return norms_at(args.norms_a, behind_row(in_batch, index)); }
  Norms of_column(Index in_batch, Index index) const { return norms_at(args.norms_b, behind_column(in_batch, index)); }
};
