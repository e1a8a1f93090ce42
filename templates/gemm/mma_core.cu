//% import "gemm/input.j2" as input with context
// out[row, column] = sum over the depth of a[row, depth] * b[column, depth], with mma.sync.
//
// A block owns a tile of A::ROWS by B::ROWS, and goes through the depth in steps. A step's operands
// lie in shared memory, in a ring of STAGES stages: as [row][slot], or as [slot][row] if one is
// ACROSS, as a weight gradient's are. Lines are padded or swizzled, so that no load has a bank conflict.
// A warp owns WARP_ROWS by WARP_COLUMNS sums.
//% include "common/tensor_core.cuh"
//% include "gemm/schedule.cuh"
//% include "gemm/gather.cuh"
//% include "gemm/output.cuh"
//% include "gemm/fragments.cuh"
//% include "gemm/slab.cuh"
//% if schedule.joined
//% include "gemm/join.cuh"
//% endif
//% if scales
//% include scales.template
//% endif
${ input.declare("A", a) }
${ input.declare("B", b) }

constexpr int THREADS = ${ launch.threads }, STAGES = ${ stages }, PRODUCTS = ${ products | length };
constexpr int WARP_ROWS = ${ warp[0] }, WARP_COLUMNS = ${ warp[1] }, WARPS_ACROSS = B::ROWS / WARP_COLUMNS;
constexpr u32 STAGE_BYTES = A::STAGE_BYTES + B::STAGE_BYTES;

using Sums = Fragments<WARP_ROWS / 16, 16, WARP_COLUMNS>;
constexpr int SLAB_ROWS = TRANSPOSED ? WARP_ROWS & -WARP_ROWS : WARP_ROWS;  // a slab's lines are a power of two long
using Outgoing = Slab<SLAB_ROWS>;
static_assert(A::ASYNC && B::ASYNC);
static_assert(STAGES * STAGE_BYTES <= ${ launch.shared_bytes } && THREADS / 32 * Outgoing::BYTES <= ${ launch.shared_bytes });

// Reads squares of 16 rows by 32 bytes of depth, each as four matrices. The instruction wants the
// first operand's matrices DOWN the rows first, and the second's along the depth first.
template <class Operand, bool DOWN>
struct Squares {
  static constexpr int SLOTS = 16 / sizeof(typename Operand::Element);  // of a matrix
  static constexpr bool ACROSS = Operand::ACROSS, BY_WORD = ACROSS && SLOTS == 4;  // only halves can be transposed on the way

  static constexpr u32 offset(u32 row, u32 slot) { return row * Operand::ROW_PITCH + slot * Operand::SLOT_PITCH; }
  static constexpr u32 matrix(u32 m) { return DOWN ? offset(m % 2 * 8, m / 2 * SLOTS) : offset(m / 2 * 8, m % 2 * SLOTS); }

  u32 shared, own;  // the address of stage 0, and what this lane names in the warp's first square

  Squares(u32 shared, int first_row) : shared(shared), own(offset(first_row, 0)) {
    own += BY_WORD ? offset(lane() / 4, lane() % 4) : matrix(lane() / 8) + (ACROSS ? offset(0, lane() % 8) : offset(lane() % 8, 0));
  }

  Pack<u32, 4> load(u32 stage, int square, int slice) const {
    const u32 from = shared + stage + Operand::in_stage(own, offset(16 * square, 2 * SLOTS * slice));
    Pack<u32, 4> words;
    if constexpr (!BY_WORD) words = load_matrices<ACROSS>(from);
#pragma unroll
    for (int m = 0; m < 4 * (SLOTS == 4); ++m) {
      if constexpr (BY_WORD) words[m] = load_shared<u32>(from + matrix(m));
      if constexpr (${ not triple }) words[m] = round_to_tf32(words[m]);
    }
    return words;
  }
};

// A warp's share of both operands over 32 bytes of depth.
struct Slice {
  Pack<u32, 4> a[Sums::BLOCKS], b[WARP_COLUMNS / 16];
};

inline void add_products(const Pack<u32, 4>* a, const Pack<u32, 4>* b, Sums& sums) {
#pragma unroll
  for (int j = 0; j < WARP_COLUMNS / 8; ++j)
#pragma unroll
    for (int i = 0; i < Sums::BLOCKS; ++i) mma(A::Element{}, &sums.blocks[i][4 * j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
}
//% if triple
//% include "gemm/triple.cuh"
//% endif

// Calls visit(step, for_each_slice) for each step, which must call that once.
template <class Visit>
inline void for_each_step(const Arguments& args, const Piece& piece, int first_row, int first_column, Visit visit) {
  const Tile tile = turned(piece.tile);
  const u32 shared_a = shared_base(), shared_b = shared_a + A::STAGE_BYTES;
  Gather<A, THREADS> gather_a({args}, tile.batch, tile.row, shared_a);
  Gather<B, THREADS> gather_b({args}, tile.batch, tile.column, shared_b);
  auto start = [&](Index step, u32 stage) {
    gather_a.start(step, step < piece.end_step, stage), gather_b.start(step, step < piece.end_step, stage), commit_copies();
  };
  const Squares<A, true> squares_a(shared_a, first_row);
  const Squares<B, false> squares_b(shared_b, first_column);
  u32 reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
  auto load = [&](int product) {
    constexpr int SLICES[PRODUCTS][2] = {/*% for pair in products %*/{${ pair | join(", ") }}, /*% endfor %*/};
    Slice slice;
#pragma unroll
    for (int i = 0; i < Sums::BLOCKS; ++i) slice.a[i] = squares_a.load(reading, i, SLICES[product][0]);
#pragma unroll
    for (int j = 0; j < WARP_COLUMNS / 16; ++j) slice.b[j] = squares_b.load(reading, j, SLICES[product][1]);
    return slice;
  };

  follow_earlier_kernels();
#pragma unroll
  for (int i = 0; i < STAGES - 1; ++i) start(piece.first_step + i, i * STAGE_BYTES);
  wait_for_copies<STAGES - 2>();
  __syncthreads();  // the first step is there for all to read
  Slice slice = load(0);
#pragma unroll 1
  for (Index step = piece.first_step; step < piece.end_step; ++step)
    visit(step, [&](auto multiply) {
      start(step + STAGES - 1, writing);
      unrolled<PRODUCTS>([&](auto product) {
        if (product == PRODUCTS - 1) {
          wait_for_copies<STAGES - 2>();
          __syncthreads();  // the next step is there, and all have read this one, whose stage is free
          writing = reading;
          reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
        }
        const Slice next = load((product + 1) % PRODUCTS);
        multiply(slice);
        slice = next;
      });
    });
  wait_for_copies<0>();
}

inline void store(const Output& output, Tile corner, Sums& sums, Outgoing slab) {
  unrolled<ceil_div(WARP_COLUMNS, Outgoing::COLUMNS)>([&](auto index) {
    constexpr int FIRST = index * Outgoing::COLUMNS;
#pragma unroll
    for (int top = 0; top < WARP_ROWS; top += SLAB_ROWS) {
#pragma unroll
      for (int row = 0; row < SLAB_ROWS; row += 16) slab.fill<FIRST>(output, corner, sums, (top + row) / 16, row);
      __syncwarp();  // the slab is full
      slab.drain<least(Outgoing::COLUMNS, WARP_COLUMNS - FIRST)>(output, {corner.batch, corner.row + top, corner.column + FIRST});
      __syncwarp();  // the slab is free
    }
  });
}

KERNEL(THREADS, ${ resident }) mma_core(const __grid_constant__ Arguments args) {
  const Schedule schedule{args};
  const Piece piece = schedule.piece(blockIdx.x);
  const u32 warp = threadIdx.x / 32;
  const int first_row = warp / WARPS_ACROSS * WARP_ROWS, first_column = warp % WARPS_ACROSS * WARP_COLUMNS;
  const Tile tile = turned(piece.tile), corner{tile.batch, tile.row + first_row, tile.column + first_column};

  Sums sums{};
//% if scales
  Guard<Sums> guard(args, corner);
  for_each_step(args, piece, first_row, first_column, [&](Index step, auto for_each_slice) {
    Sums run{};
    guard.begin_run(step);
    for_each_slice([&](const Slice& slice) { add_products(slice.a, slice.b, run); });
    guard.add_run(sums, run);
  });
  guard.finish(sums, piece.partial);
//% elif triple
  // A tensor core rounds toward zero, so it sums only one step.
  auto sum_in_runs = [&](u64 wanted, auto add) {
    for_each_step(args, piece, first_row, first_column, [&](Index, auto for_each_slice) {
      Sums run{};
      for_each_slice([&](const Slice& slice) { add(slice, run); });
      Sums::for_each([&](int i, int j) {
        if (wanted & Triple::bit(i, j)) sums(i, j) += run(i, j);
      });
    });
  };
  Triple triple(piece);
  sum_in_runs(~u64(0), [&](const Slice& slice, Sums& run) { triple.add_products(slice, run); });
  if (const u64 spoilt = Triple::finish(sums); Triple::any_in_block(spoilt)) {
    count_fallback();
    sum_in_runs(spoilt, [](const Slice& slice, Sums& run) { add_plain_products(slice, run); });
  }
//% else
  for_each_step(args, piece, first_row, first_column, [&](Index, auto for_each_slice) {
    for_each_slice([&](const Slice& slice) { add_products(slice.a, slice.b, sums); });
  });
//% endif
  __syncthreads();  // all have done with the stages, whose memory the results take over
  if (piece.partial) sums.store_partial(schedule, piece.slot, first_row, first_column);
  else store(Output{args}, corner, sums, {shared_base() + warp * Outgoing::BYTES});
//% if schedule.joined
  join_pieces(args, piece.tile);
//% endif
}
