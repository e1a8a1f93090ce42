// Checks that faint values have not spoilt an FP16x3 wgrad, and raises the flag if they may have.
//
// A faint value is off by at most 2^-25 of its channel's scale. What that does to a result depends
// on the values that it meets in the other channel: at most all of them, or one for each faint one.
// A block takes a tile of SIDE by SIDE results, with lanes along M and warps along N. In each of its rows
// and columns, the L2 norm of these bounds must be under 2^-20 of that of the results, which must be finite.
struct Coord {
  Index batch, row, column;
};
//% include "common/epilogue.cuh"
//% include "emulation/channels.cuh"

constexpr int THREADS = ${ launch.threads }, SIDE = ${ side }, PITCH = SIDE + 1;
constexpr int ROWS = SIDE / 32, COLUMNS = SIDE / (THREADS / 32);  // of a thread
static_assert(SIDE * PITCH * sizeof(double) == ${ launch.shared_bytes } && 2 * SIDE <= THREADS);

// The last tile is moved back, so that it is as full as the others.
inline Index start_of(Index tile, Index count) { return count < SIDE ? 0 : least(SIDE * tile, count - SIDE); }
inline u32 margin_at(u32 row, u32 column) { return shared_base() + (column * PITCH + row) * sizeof(double); }

// What is known of one channel's values. It is in double, so that no square overflows.
struct Channel {
  double scale, sum, faint;

  Channel() = default;
  Channel(const void* norms, const void* tallies, Offset channel) {
    const Norms own = norms_at(norms, channel);
    const u32 tally = load_global<u32>(static_cast<const u32*>(tallies) + channel);
    scale = scale_for(own.largest), sum = own.sum, faint = tally < MANY ? tally : 0x1p64f;
  }

  // 2^20 times the most that this channel's faint values can move its dot product with the other.
  double harm(const Channel& other) const { return 0x1p-5 * scale * least(other.sum, faint * 0x1p15 * other.scale); }
};

KERNEL(THREADS, 1) guard_wgrad(const __grid_constant__ Arguments args) {
  const Output output{args};
  const Channels channels{args};
  const u32 lane = threadIdx.x % 32, first_column = threadIdx.x / 32 * COLUMNS;
  Index batch = blockIdx.x;
  const Index top = start_of(take(batch, ceil_div<Index>(output.rows(), SIDE)), output.rows());
  const Index left = start_of(take(batch, ceil_div<Index>(output.columns(), SIDE)), output.columns());
  pdl_sync();

  Channel rows[ROWS], columns[COLUMNS];
  float results[ROWS][COLUMNS];
#pragma unroll
  for (int i = 0; i < ROWS; ++i) rows[i] = Channel(args.norms_a, args.tallies_a, channels.behind_row(batch, top + 32 * i + lane));
#pragma unroll
  for (int j = 0; j < COLUMNS; ++j) {
    columns[j] = Channel(args.norms_b, args.tallies_b, channels.behind_column(batch, left + first_column + j));
#pragma unroll
    for (int i = 0; i < ROWS; ++i) results[i][j] = load_global<float>(output.address(output.nearest({batch, top + 32 * i + lane, left + first_column + j})));
  }

  // A margin is the square of a result less that of its bound.
#pragma unroll
  for (int j = 0; j < COLUMNS; ++j) {
    const Channel& column = columns[j];
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const double result = results[i][j], bound = rows[i].harm(column) + column.harm(rows[i]);
      const bool exists = 32 * i + lane < output.rows() && first_column + j < output.columns();
      store_shared(margin_at(32 * i + lane, first_column + j), exists ? result * result - bound * bound : 0);
    }
  }
  __syncthreads();  // all margins are stored, before rows and columns of them are added up
  if (threadIdx.x >= 2 * SIDE) return;

  const u32 line = threadIdx.x % SIDE;
  double sum = 0;
#pragma unroll
  for (u32 i = 0; i < SIDE; ++i) sum += load_shared<double>(threadIdx.x < SIDE ? margin_at(line, i) : margin_at(i, line));
  if (!(sum >= 0 && sum < 0x1p1000)) store_global(args.flag, 1u);
}
