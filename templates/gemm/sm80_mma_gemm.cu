//% import "load/cp_async.j2" as cp_async with context
// Implicit GEMM with mma.sync: out[m, n] = sum over k of a[m, k] * b[n, k].
//
// A block owns a tile of A::TILE_MN by B::TILE_MN, and goes through K in k-tiles. cp.async brings them to
// a pipeline of STAGES stages in shared memory, where an operand is K-major, or MN-major as a wgrad's
// are. Lines are padded or swizzled, so that no load has a bank conflict.
// A warp owns WARP_M by WARP_N accumulators (see accumulators.cuh).
//% include "ptx/sm80.cuh"
//% include "gemm/scheduler.cuh"
//% include "load/cp_async.cuh"
//% include "epilogue/output.cuh"
//% include "gemm/accumulators.cuh"
//% include "epilogue/fragments.cuh"
//% if schedule.cluster_reduction
//% include "gemm/cluster_reduce.cuh"
//% endif
${ cp_async.declare("A", a) }
${ cp_async.declare("B", b) }

constexpr int THREADS = ${ launch.threads }, STAGES = ${ stages }, SLICES = ${ slices };
constexpr int WARP_M = ${ warp[0] }, WARP_N = ${ warp[1] }, WARPS_N = B::TILE_MN / WARP_N;
constexpr u32 STAGE_BYTES = A::STAGE_BYTES + B::STAGE_BYTES;

using Accumulators = Fragments<WARP_M / 16, 16, WARP_N, Output::Accumulator>;
constexpr int SUBTILE_ROWS = TRANSPOSED ? WARP_M & -WARP_M : WARP_M;  // a subtile's lines are a power of two long
using Subtile = EpilogueSubtile<SUBTILE_ROWS>;
static_assert(A::ASYNC && B::ASYNC);
static_assert(STAGES * STAGE_BYTES <= ${ launch.shared_bytes } && THREADS / 32 * Subtile::BYTES <= ${ launch.shared_bytes });

//% if math == "fp64"
using Fragment = Pack<double, 2>;

// Loads fragments of 16 in M or N by four of K, which lie alike for A and B. Each half of a warp reads 32 bytes
// from each of four lines, whether those are rows or slots, and so meets every bank once.
template <class Operand, bool>
struct FragmentLoader {
  static constexpr u32 offset(u32 row, u32 slot) { return row * Operand::ROW_PITCH + slot * Operand::SLOT_PITCH; }

  u32 shared, own;  // the address of stage 0, and this lane's value in the warp's first fragment

  FragmentLoader(u32 shared, int first_row) : shared(shared), own(offset(first_row + lane() / 4, lane() % 4)) {}

  Fragment load(u32 stage, int fragment, int slice) const {
    auto value = [&](int row) { return load_shared<double>(shared + stage + Operand::in_stage(own, offset(row, 4 * slice))); };
    return {value(16 * fragment), value(16 * fragment + 8)};
  }
};

// Adds the product of A's fragment and one half of B's, which is 8 in N.
inline void add_product(double* acc, const Fragment& a, const Fragment& b, int half) { dmma(acc, a, b[half]); }
//% else
using Fragment = Pack<u32, 4>;

// Loads fragments of 16 in M or N by 32 bytes of K, each as four matrices. mma.sync wants A's
// matrices along M first (MN_FIRST), and B's along K first.
template <class Operand, bool MN_FIRST>
struct FragmentLoader {
  static constexpr int SLOTS = 16 / sizeof(typename Operand::Element);  // of a matrix
  static constexpr bool MN_MAJOR = Operand::MN_MAJOR, BY_WORD = MN_MAJOR && SLOTS == 4;  // only halves can be transposed on the way

  static constexpr u32 offset(u32 row, u32 slot) { return row * Operand::ROW_PITCH + slot * Operand::SLOT_PITCH; }
  static constexpr u32 matrix(u32 m) { return MN_FIRST ? offset(m % 2 * 8, m / 2 * SLOTS) : offset(m / 2 * 8, m % 2 * SLOTS); }

  u32 shared, own;  // the address of stage 0, and what this lane names in the warp's first fragment

  FragmentLoader(u32 shared, int first_row) : shared(shared), own(offset(first_row, 0)) {
    own += BY_WORD ? offset(lane() / 4, lane() % 4) : matrix(lane() / 8) + (MN_MAJOR ? offset(0, lane() % 8) : offset(lane() % 8, 0));
  }

  Fragment load(u32 stage, int fragment, int slice) const {
    const u32 from = shared + stage + Operand::in_stage(own, offset(16 * fragment, 2 * SLOTS * slice));
    Fragment words;
    if constexpr (!BY_WORD) words = ldmatrix<MN_MAJOR>(from);
#pragma unroll
    for (int m = 0; m < 4 * (SLOTS == 4); ++m) {
      if constexpr (BY_WORD) words[m] = load_shared<u32>(from + matrix(m));
      if constexpr (${ not is_3xtf32 }) words[m] = round_to_tf32(words[m]);
    }
    return words;
  }
};

// Adds the product of A's fragment and one half of B's, which is 8 in N.
inline void add_product(float* acc, const Fragment& a, const Fragment& b, int half) { mma(A::Element{}, acc, a, b[2 * half], b[2 * half + 1]); }
//% endif

// A warp's share of both operands over 32 bytes of K, which is one MMA's.
struct Slice {
  Fragment a[Accumulators::BLOCKS], b[WARP_N / 16];
};

inline void add_products(const Fragment* a, const Fragment* b, Accumulators& acc) {
#pragma unroll
  for (int j = 0; j < WARP_N / 8; ++j)
#pragma unroll
    for (int i = 0; i < Accumulators::BLOCKS; ++i) add_product(&acc.blocks[i][4 * j], a[i], b[j / 2], j % 2);
}
//% if is_3xtf32
//% include "emulation/tf32x3.cuh"
//% endif

// Calls visit(for_each_slice) for each k-tile. It must call for_each_slice once.
template <class Visit>
inline void mainloop(const Arguments& args, const WorkTile& work, int first_row, int first_column, Visit visit) {
  const Coord tile = oriented(work.tile);
  const u32 shared_a = shared_base(), shared_b = shared_a + A::STAGE_BYTES;
  Gather<A, THREADS> gather_a({args}, tile.batch, tile.row, shared_a);
  Gather<B, THREADS> gather_b({args}, tile.batch, tile.column, shared_b);
  auto start = [&](Index k_tile, u32 stage) {
    gather_a.start(k_tile, k_tile < work.end_k_tile, stage), gather_b.start(k_tile, k_tile < work.end_k_tile, stage), cp_async_commit();
  };
  const FragmentLoader<A, true> loader_a(shared_a, first_row);
  const FragmentLoader<B, false> loader_b(shared_b, first_column);
  static_assert(TURN == 1);
  const Index step = 1 + work.jump;
  u32 reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
  auto load = [&](int index) {
    Slice slice;
#pragma unroll
    for (int i = 0; i < Accumulators::BLOCKS; ++i) slice.a[i] = loader_a.load(reading, i, index);
#pragma unroll
    for (int j = 0; j < WARP_N / 16; ++j) slice.b[j] = loader_b.load(reading, j, index);
    return slice;
  };

  pdl_sync();
  if (!work.partial) Output{args}.prefetch_operands<${ schedule.tile_m }, ${ schedule.tile_n }>(work.tile, threadIdx.x, THREADS);
#pragma unroll ${ 1 if stages > 4 else "" }
  for (int i = 0; i < STAGES - 1; ++i) start(work.first_k_tile + i * step, i * STAGE_BYTES);
  cp_async_wait<STAGES - 2>();
  __syncthreads();  // the first k-tile has landed, for all to read
  Slice slice = load(0);
#pragma unroll 1
  for (Index k_tile = work.first_k_tile; k_tile < work.end_k_tile; k_tile += step)
    visit([&](auto multiply) {
      start(k_tile + (STAGES - 1) * step, writing);
      unrolled<SLICES>([&](auto index) {
        if (index == SLICES - 1) {
          cp_async_wait<STAGES - 2>();
          __syncthreads();  // the next k-tile has landed, and all have read this one, whose stage is free
          writing = reading;
          reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
        }
        const Slice next = load((index + 1) % SLICES);
        multiply(slice);
        slice = next;
      });
    });
  cp_async_wait<0>();
}

KERNEL(THREADS, ${ resident }) sm80_mma_gemm(const __grid_constant__ Arguments args) {
  const Schedule schedule{args};
  const WorkTile work = schedule.work_tile(blockIdx.x);
  const u32 warp = threadIdx.x / 32;
  const int first_row = warp / WARPS_N * WARP_M, first_column = warp % WARPS_N * WARP_N;
  const Coord tile = oriented(work.tile), corner{tile.batch, tile.row + first_row, tile.column + first_column};

  Accumulators acc{};
//% if is_3xtf32
  // A tensor core rounds toward zero, so its accumulators are promoted after each k-tile.
  auto accumulate_in_runs = [&](u64 wanted, auto add) {
    mainloop(args, work, first_row, first_column, [&](auto for_each_slice) {
      Accumulators run{};
      for_each_slice([&](const Slice& slice) { add(slice, run); });
      Accumulators::for_each([&](int i, int j) {
        if (wanted & Tf32x3::bit(i, j)) acc(i, j) += run(i, j);
      });
    });
  };
  Tf32x3 emulation(work);
  accumulate_in_runs(~u64(0), [&](const Slice& slice, Accumulators& run) { emulation.add_products(slice, run); });
  if (const u64 spoilt = Tf32x3::unscale(acc); Tf32x3::any_in_block(spoilt)) {
    if (threadIdx.x == 0) count_fallback();
    accumulate_in_runs(spoilt, [](const Slice& slice, Accumulators& run) { add_plain_products(slice, run); });
  }
//% else
  mainloop(args, work, first_row, first_column, [&](auto for_each_slice) {
    for_each_slice([&](const Slice& slice) { add_products(slice.a, slice.b, acc); });
  });
//% endif
  __syncthreads();  // all have read the stages, whose memory the results take over
  if constexpr (SPLIT_K) if (work.partial) acc.store_partial(schedule, work.partial_index, first_row, first_column);
  if constexpr (WHOLE_TILES) if (!work.partial) FragmentEpilogue<Accumulators>(Output{args}, corner).store(Subtile{shared_base() + warp * Subtile::BYTES}, acc);
//% if schedule.cluster_reduction
  cluster_reduce(args, work.tile);
//% endif
}
