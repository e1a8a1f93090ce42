// The blocks of a cluster, which each hold a piece of one tile in shared memory, add the pieces up,
// always in the same order. Each takes its share of the tile, so it needs no workspace or `finish`.
//% include "ptx/cluster.cuh"

inline void cluster_reduce(const Arguments& args, Coord tile) {
  using Accumulator = Output::Accumulator;
  constexpr int TILE_M = ${ schedule.tile_m }, TILE_N = ${ schedule.tile_n };
  constexpr int THREADS = ${ launch.threads }, SPLITS = ${ launch.cluster }, GROUP = 16 / sizeof(Accumulator), GROUPS_ACROSS = TILE_N / GROUP;
  using Group = Pack<Accumulator, GROUP>;
  const Output output{args};
  cluster_sync();  // all pieces are there
#pragma unroll 1
  for (u32 index = blockIdx.x % SPLITS * THREADS + threadIdx.x; index < TILE_M * GROUPS_ACROSS; index += SPLITS * THREADS) {
    const int row = index / GROUPS_ACROSS, column = index % GROUPS_ACROSS * GROUP;
    if (tile.row + row >= output.rows()) break;
    Group acc{};
#pragma unroll
    for (int rank = 0; rank < SPLITS; ++rank) {
      const Group part = load_cluster_shared<Group>(Schedule{args}.in_shared<Accumulator>(row, column), rank);
#pragma unroll
      for (int i = 0; i < GROUP; ++i) acc[i] += part[i];
    }
    const auto at = output.batch(tile.batch) + output.row(tile.row + row);
#pragma unroll
    for (int i = 0; i < GROUP; i += Output::VECTOR)
      if (tile.column + column + i < output.columns()) output.store(at + output.column(tile.column + column + i), &acc[i]);
  }
  __syncwarp();
  cluster_sync();  // no block leaves while another still reads its memory
}
