// Checks that faint values have not spoilt an FP16x3 wgrad, and raises the flag if they may have.
//
// A faint value is off by at most 2^-25 of its channel's scale. What that does to a result depends
// on the values that it meets in the other channel: at most all of them, or one for each faint one.
// A block takes a tile of SIDE by SIDE results, with lanes along M and warps along N. In each of its rows
// and columns, the L2 norm of these bounds must be under 2^-20 of that of the results, which must be finite.
//
// A channel that is nearly always 0 leaves many sums with no terms, and their 0 is exact. Where a row or
// column fails only by its zeros, the block therefore looks through the operands for a term of those.
// SPLITS blocks take the same tile, and each searches its own part of K.
struct Coord {
  Index batch, row, column;
};
//% include "common/epilogue.cuh"
//% include "common/elements.cuh"
//% include "emulation/channels.cuh"

constexpr int THREADS = ${ launch.threads }, SIDE = ${ side }, PITCH = SIDE + 1, SPLITS = ${ splits };
constexpr int ROWS = SIDE / 32, COLUMNS = SIDE / (THREADS / 32);  // of a thread
constexpr int LINES = 2 * SIDE;  // the tile's rows, and then its columns

// Shared memory has each result's margin and whether it is 0, and then each line's mask of zeros to search.
constexpr u32 ZEROS = SIDE * PITCH * sizeof(double), MASKS = ZEROS + SIDE * PITCH * sizeof(u16);
static_assert(MASKS + LINES * sizeof(u64) == ${ launch.shared_bytes } && LINES <= THREADS && SIDE == 64);

// The last tile is moved back, so that it is as full as the others.
inline Index start_of(Index tile, Index count) { return count < SIDE ? 0 : least(SIDE * tile, count - SIDE); }
inline u32 slot(u32 row, u32 column) { return column * PITCH + row; }
inline u32 margin_at(u32 slot) { return shared_base() + slot * sizeof(double); }
inline u32 zero_at(u32 slot) { return shared_base() + ZEROS + slot * sizeof(u16); }
inline u32 mask_at(u32 line) { return shared_base() + MASKS + line * sizeof(u64); }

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

// Adds up a line's margins. If they fall short, it gives the mask of the zeros that would have to be exact.
inline u64 weigh(const Arguments& args, u32 line) {
  const auto along = [line](u32 i) { return line < SIDE ? slot(line, i) : slot(i, line - SIDE); };
  const auto passes = [](double sum) { return sum >= 0 && sum < 0x1p1000; };
  double sum = 0;
#pragma unroll
  for (u32 i = 0; i < SIDE; ++i) sum += load_shared<double>(margin_at(along(i)));
  if (passes(sum)) return 0;

  u64 mask = 0;
  sum = 0;
#pragma unroll 4
  for (u32 i = 0; i < SIDE; ++i) {
    const double margin = load_shared<double>(margin_at(along(i)));
    if (margin < 0 && load_shared<u16>(zero_at(along(i)))) mask |= u64(1) << i;
    else sum += margin;
  }
  if (passes(sum)) return mask;
  store_global(args.flag, 1u);
  return 0;
}

// Whether this thread's part of K has a term of any masked result of a line, whose i-th result is `at(i)`.
// The line's own operand is likely to be the sparse one, so the other is read only where that is not 0.
template <class Own, class Other, class At>
inline bool has_term(const Arguments& args, Index split, u64 mask, At at) {
  constexpr int IN_FLIGHT = 16;
  const Index end = ${ k };
  for (Index first = split * IN_FLIGHT * THREADS + threadIdx.x; first < end; first += SPLITS * IN_FLIGHT * THREADS) {
    u32 present = 0;
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j) present |= u32(Own{args}(at(0), least(first + j * THREADS, end - 1)) != 0) << j;
#pragma unroll 1
    for (Index k = first; present && k < end; k += THREADS, present /= 2) {
      if (present % 2 == 0) continue;
      bool found = false;
#pragma unroll 8
      for (u32 i = 0; i < SIDE; ++i) found |= (Other{args}(at(mask >> i & 1 ? i : 0), k) != 0) & (mask >> i);
      if (found) return true;
    }
  }
  return false;
}

KERNEL(THREADS, ${ resident }) guard_wgrad(const __grid_constant__ Arguments args) {
  const Output output{args};
  const Channels channels{args};
  const u32 lane = threadIdx.x % 32, first_column = threadIdx.x / 32 * COLUMNS;
  Index batch = blockIdx.x;
  const Index split = take(batch, SPLITS);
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
      store_shared(margin_at(slot(32 * i + lane, first_column + j)), exists ? result * result - bound * bound : 0);
      store_shared(zero_at(slot(32 * i + lane, first_column + j)), u16(result == 0));
    }
  }
  __syncthreads();  // all margins are stored, before rows and columns of them are added up
  if (threadIdx.x < LINES) store_shared(mask_at(threadIdx.x), weigh(args, threadIdx.x));
  __syncthreads();  // all masks are stored
  u64 any = 0;
#pragma unroll
  for (u32 first = 0; first < LINES; first += 32) any |= load_shared<u64>(mask_at(first + lane));
  if (!__any_sync(~0u, any != 0)) return;

#pragma unroll 1
  for (u32 line = 0; line < LINES; ++line) {
    const u64 mask = load_shared<u64>(mask_at(line));
    const auto in_row = [&](u32 i) { return Position{batch, top + line, left + i}; };
    const auto in_column = [&](u32 i) { return Position{batch, top + i, left + line - SIDE}; };
    if (mask && (line < SIDE ? has_term<A, B>(args, split, mask, in_row) : has_term<B, A>(args, split, mask, in_column)))
      return store_global(args.flag, 1u);
  }
}
