// Implicit GEMM on operands as they lie: out[m, n] = sum over k of a[m, k] * b[n, k].
//
// The kernel is persistent, and its warps are specialized. Producers gather each operand through registers,
// split it under FP16x3, and store it to a pipeline of stages (see gather.cuh and producer.cuh). Eight
// consumer warps each multiply their own rows by all of the tile's columns, with wgmma or mma.sync.
//% include "gather/block.cuh"
//% include "common/elements.cuh"

template <class Visit>
inline void for_each_sweep(const Arguments& args, Visit visit) { for_each_work_tile(args, visit); }
template <class Visit>
inline void for_each_result(const Arguments& args, Visit visit) { for_each_work_tile(args, visit); }

//% include "gather/warps.cuh"

inline void compute(const Arguments& args, Consumer& consumer, WorkTile work, Coord tile) {
  Accumulators acc{};
  consumer.prefetch(work, tile);
  consumer.accumulate(work, tile, acc);
//% if mainloop.arrangement.has_gaps
  // The zeros that stand in for B's missing taps would carry a NaN or an infinity to pixels that it does not reach.
  bool is_finite = true;
  Accumulators::for_each([&](int i, int j) { is_finite &= isfinite(acc(i, j)); });
  if (!__all_sync(~0u, is_finite)) fall_back(args, consumer.corner_of(tile), work.first_k_tile * DEPTH, work.end_k_tile * DEPTH, acc);
//% endif
  consumer.store(work, tile, acc);
}
