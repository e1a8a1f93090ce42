// The blocks of a cluster, which each hold a piece of one tile in shared memory, add the pieces up,
// always in the same order. Each takes its share of the tile, so it needs no workspace or `finish`.
//% include "common/cluster.cuh"

inline void join_pieces(const Arguments& args, Tile tile) {
  using Sum = Output::Sum;
  constexpr int TILE_ROWS = ${ schedule.tile_rows }, TILE_COLUMNS = ${ schedule.tile_columns };
  constexpr int THREADS = ${ launch.threads }, PIECES = ${ launch.cluster }, GROUP = 16 / sizeof(Sum), GROUPS_ACROSS = TILE_COLUMNS / GROUP;
  using Group = Pack<Sum, GROUP>;
  const Output output{args};
  synchronise_cluster();  // all pieces are there
#pragma unroll 1
  for (u32 index = blockIdx.x % PIECES * THREADS + threadIdx.x; index < TILE_ROWS * GROUPS_ACROSS; index += PIECES * THREADS) {
    const int row = index / GROUPS_ACROSS, column = index % GROUPS_ACROSS * GROUP;
    if (tile.row + row >= output.rows()) break;
    Group sums{};
#pragma unroll
    for (int rank = 0; rank < PIECES; ++rank) {
      const Group part = load_from_block<Group>(Schedule{args}.joined<Sum>(row, column), rank);
#pragma unroll
      for (int i = 0; i < GROUP; ++i) sums[i] += part[i];
    }
    const auto at = output.batch(tile.batch) + output.row(tile.row + row);
#pragma unroll
    for (int i = 0; i < GROUP; i += Output::VECTOR)
      if (tile.column + column + i < output.columns()) output.store(at + output.column(tile.column + column + i), &sums[i]);
  }
  __syncwarp();
  synchronise_cluster();  // no block leaves while another still reads its memory
}
