//% import "gemm/input.j2" as input with context
// out[row, column] = sum over the depth of a[row, depth] * b[column, depth], on the FMA pipe.
//
// A block owns a tile of TILE_ROWS by TILE_COLUMNS, and goes through the depth in steps of DEPTH.
// A step's operands lie in shared memory as [slot][row], in a ring of STAGES stages.
// A thread owns THREAD_ROWS by THREAD_COLUMNS sums, in squares of GROUP, which is what one 128-bit
// load brings. Its warp's other lanes own the squares in between, so no load has a bank conflict.
//% include "gemm/schedule.cuh"
//% include "gemm/gather.cuh"
//% include "gemm/output.cuh"
//% if schedule.joined
//% include "gemm/join.cuh"
//% endif
${ input.declare("A", a) }
${ input.declare("B", b) }

constexpr int THREADS = ${ launch.threads }, DEPTH = ${ depth }, STAGES = ${ stages };
constexpr int TILE_ROWS = A::ROWS, TILE_COLUMNS = B::ROWS;
constexpr int THREAD_ROWS = ${ shape.thread[0] }, THREAD_COLUMNS = ${ shape.thread[1] };
constexpr int LANES_DOWN = ${ shape.lanes_down }, LANES_ACROSS = 32 / LANES_DOWN;

using Sum = Output::Sum;
constexpr int GROUP = 16 / sizeof(Sum);
using Group = Pack<Sum, GROUP>;
constexpr int WARPS_ACROSS = TILE_COLUMNS / (THREAD_COLUMNS * LANES_ACROSS);
constexpr u32 STAGE_BYTES = A::STAGE_BYTES + B::STAGE_BYTES;
static_assert(STAGES * STAGE_BYTES <= ${ launch.shared_bytes });
static_assert(THREADS * THREAD_ROWS * THREAD_COLUMNS == TILE_ROWS * TILE_COLUMNS);

// A thread's rows, or its columns: COUNT of them, in groups that lie LANES groups apart.
template <int COUNT, int LANES>
struct Strip {
  int first;
  int operator[](int i) const { return first + i / GROUP * GROUP * LANES + i % GROUP; }

  struct Values {
    Group groups[COUNT / GROUP];
    Sum operator[](int i) const { return groups[i / GROUP][i % GROUP]; }
  };

  Values load(u32 slot) const {
    Values values;
#pragma unroll
    for (int i = 0; i < COUNT; i += GROUP) values.groups[i / GROUP] = load_shared<Group>(slot + (*this)[i] * sizeof(Sum));
    return values;
  }
};

using Rows = Strip<THREAD_ROWS, LANES_DOWN>;
using Columns = Strip<THREAD_COLUMNS, LANES_ACROSS>;
using Sums = Sum[THREAD_ROWS][THREAD_COLUMNS];

// Walks to and fro, so that each multiply-add finds one operand in the register reuse cache.
inline void add_outer_product(Sums& sums, const Rows::Values& a, const Columns::Values& b) {
#pragma unroll
  for (int t = 0; t < THREAD_ROWS * THREAD_COLUMNS; ++t) {
    const int i = t / THREAD_COLUMNS, j = i % 2 ? THREAD_COLUMNS - 1 - t % THREAD_COLUMNS : t % THREAD_COLUMNS;
    sums[i][j] = fma(a[i], b[j], sums[i][j]);
  }
}

// Adds the products of the steps from `first` up to `end`.
inline void multiply(const Arguments& args, Tile tile, Index first, Index end, Rows rows, Columns columns, Sums& sums) {
  const u32 shared_a = shared_base(), shared_b = shared_a + A::STAGE_BYTES;
  Gather<A, THREADS> gather_a({args}, tile.batch, tile.row, shared_a);
  Gather<B, THREADS> gather_b({args}, tile.batch, tile.column, shared_b);
  auto start = [&](Index step, u32 stage) { gather_a.start(step, step < end, stage), gather_b.start(step, step < end, stage); };
  auto land = [&](u32 stage) { gather_a.land(stage), gather_b.land(stage), commit_copies(); };

#pragma unroll
  for (int i = 0; i < STAGES - 1; ++i) start(first + i, i * STAGE_BYTES), land(i * STAGE_BYTES);
  wait_for_copies<STAGES - 2>();
  __syncthreads();  // the first step is there for all to read

  u32 reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
  auto a = rows.load(shared_a);
  auto b = columns.load(shared_b);
  // For each slot: THREAD_ROWS * THREAD_COLUMNS FFMA and (THREAD_ROWS + THREAD_COLUMNS) / 4 LDS.
  // For each step: the copies, in one burst as ptxas pads every burst, a barrier and a branch.
#pragma unroll 1
  for (Index step = first; step < end; ++step) {
    start(step + STAGES - 1, writing);
    unrolled<DEPTH>([&](auto slot) {
      if (slot == DEPTH - 1) {
        land(writing);
        wait_for_copies<STAGES - 2>();
        __syncthreads();  // the next step is there, and all have read this one, whose stage is free
        writing = reading;
        reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
      }
      const auto next_a = rows.load(shared_a + reading + (slot + 1) % DEPTH * A::SLOT_PITCH);
      const auto next_b = columns.load(shared_b + reading + (slot + 1) % DEPTH * B::SLOT_PITCH);
      add_outer_product(sums, a, b);
      a = next_a, b = next_b;
    });
  }
  wait_for_copies<0>();
}

template <class Visit>
inline void for_each_sum(Visit visit) {
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; ++j) visit(i, j);
}

inline void sum_piece(const Arguments& args, const Piece& piece, Rows rows, Columns columns, Sums& sums) {
  for_each_sum([&](int i, int j) { sums[i][j] = 0; });
//% if run is none
  multiply(args, piece.tile, piece.first_step, piece.end_step, rows, columns, sums);
  // Adding zero frees the sums from the aligned registers that a vector store wants them in.
  // There, most multiply-adds would read two operands from one register bank.
  for_each_sum([&](int i, int j) { sums[i][j] += 0; });
//% else
  // The rounding error grows with the length of a sum, so a long one is done in runs of steps.
  const Index run = ${ run };
  volatile Sums totals;  // in local memory
  for_each_sum([&](int i, int j) { totals[i][j] = 0; });
  for (Index first = piece.first_step; first < piece.end_step; first += run) {
    multiply(args, piece.tile, first, least(first + run, piece.end_step), rows, columns, sums);
    for_each_sum([&](int i, int j) { totals[i][j] = totals[i][j] + sums[i][j], sums[i][j] = 0; });
    __syncthreads();  // all have done with the stages
  }
  for_each_sum([&](int i, int j) { sums[i][j] = totals[i][j]; });
//% endif
}

inline void store(const Output& output, const Tile& tile, Rows rows, Columns columns, const Sums& sums) {
  Output::At across[THREAD_COLUMNS];
#pragma unroll
  for (int j = 0; j < THREAD_COLUMNS; j += Output::VECTOR)
    across[j] = output.batch(tile.batch) + output.column(tile.column + columns[j]);
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i) {
    if (tile.row + rows[i] >= output.rows()) break;
    const auto down = output.row(tile.row + rows[i]);
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j += Output::VECTOR)
      if (tile.column + columns[j] < output.columns()) output.store(down + across[j], &sums[i][j]);
  }
}

inline void store_partial(const Schedule& schedule, Index slot, Rows rows, Columns columns, const Sums& sums) {
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j += GROUP) {
      Group group;
#pragma unroll
      for (int k = 0; k < GROUP; ++k) group[k] = sums[i][j + k];
      schedule.keep(slot, rows[i], columns[j], group);
    }
}

inline void compute_piece(const Arguments& args, Index index) {
  const Schedule schedule{args};
  const Piece piece = schedule.piece(index);
  // Lanes pair up along the columns, the pattern that shared memory broadcasts fastest.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const Rows rows{warp / WARPS_ACROSS * THREAD_ROWS * LANES_DOWN + lane / 2 % LANES_DOWN * GROUP};
  const Columns columns{warp % WARPS_ACROSS * THREAD_COLUMNS * LANES_ACROSS +
                        (lane / (2 * LANES_DOWN) * 2 + lane % 2) * GROUP};

  Sums sums;
  sum_piece(args, piece, rows, columns, sums);
  if constexpr (JOINED) __syncthreads();  // all have done with the stages, whose memory the piece takes over
  if (piece.partial) store_partial(schedule, piece.slot, rows, columns, sums);
  else store(Output{args}, piece.tile, rows, columns, sums);
//% if schedule.joined
  join_pieces(args, piece.tile);
//% endif
}

//% if guarded
//% include "gemm/fallbacks.cuh"

// As the fallback of a tensor core, it runs only if that has raised the flag (see guard.cuh).
KERNEL(THREADS, ${ resident }) fma_core(const __grid_constant__ Arguments args) {
  follow_earlier_kernels();
  if (!load_global<u32>(args.flag)) return;
  if (blockIdx.x == 0) count_fallback();
  for (Index index = blockIdx.x; index < Schedule{args}.pieces(); index += gridDim.x) {
    compute_piece(args, index);
    __syncthreads();  // all have done with the stages
  }
}
//% else
KERNEL(THREADS, ${ resident }) fma_core(const __grid_constant__ Arguments args) {
  follow_earlier_kernels();
  compute_piece(args, blockIdx.x);
}
//% endif
