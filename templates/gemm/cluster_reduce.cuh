// Split-K in a cluster. Each block holds one split's accumulators in its shared memory, and reduces its
// share of the tile from all of them, in a fixed order. That needs no workspace and no second kernel.
//% include "ptx/cluster.cuh"

inline void cluster_reduce(const Arguments& args, Coord tile) {
  using Accumulator = Output::Accumulator;
  constexpr int TILE_M = ${ schedule.tile_m }, TILE_N = ${ schedule.tile_n };
  constexpr int THREADS = ${ launch.threads }, SPLITS = ${ launch.cluster }, GROUP = 16 / sizeof(Accumulator), GROUPS_N = TILE_N / GROUP;
  using Group = Pack<Accumulator, GROUP>;
  const Output output{args};
  cluster_sync();  // every split's accumulators are in shared memory
#pragma unroll 1
  for (u32 index = blockIdx.x % SPLITS * THREADS + threadIdx.x; index < TILE_M * GROUPS_N; index += SPLITS * THREADS) {
    const int row = index / GROUPS_N, column = index % GROUPS_N * GROUP;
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
      output.store(at + output.column(tile.column + column + i), tile.column + column + i < output.columns(), &acc[i]);
  }
  __syncwarp();
  cluster_sync();  // no block leaves while another still reads its memory
}
