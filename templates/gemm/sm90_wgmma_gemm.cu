//% import "load/tma.j2" as tma with context
// Implicit GEMM with TMA and wgmma: out[m, n] = sum over k of a[m, k] * b[n, k].
//
// The kernel is persistent: a block takes one tile of A::TILE_MN by B::TILE_MN after another.
// Its warps are specialized, and hand their work on through pipelines in shared memory:
//
//     warp 0 loads A \ / warpgroup 1 multiplies the tile's first half in M  -> warp 2 stores it
//                     X
//     warp 1 loads B / \ warpgroup 2 multiplies the tile's second half in M -> warp 3 stores it
//
// So the next tile's operands arrive, and the last tile's results leave, during this one's MMAs.
// An operand's stage is K-major or MN-major, in the swizzle that TMA writes and wgmma reads.
//
// A k-tile is PARTS stages. An operand in strips needs only one stage for them all: the taps of
// a filter row see the same pixels, each TAP_ROWS further on. In a cluster of two, the blocks have
// neighbouring tiles, and each loads half of the MULTICAST operand for both. A STATIONARY operand is
// the same for all tiles and has a stage for each k-tile, so it is loaded once and never released.
//% include "ptx/sm80.cuh"
//% include "ptx/sm90.cuh"
//% include "gemm/scheduler.cuh"
//% if live_taps
//% include "gemm/live_taps.cuh"
//% endif
//% include "epilogue/output.cuh"
//% include "gemm/accumulators.cuh"
//% include "epilogue/fragments.cuh"
//% include "gemm/pipeline.cuh"
${ tma.declare("A", a, stages.a, stationary == "a") }
${ tma.declare("B", b, stages.b, stationary == "b") }

constexpr int PARTS = ${ parts }, CLUSTER = ${ launch.cluster }, CONSUMER_M = A::TILE_MN / 2;
constexpr int PRODUCER_REGISTERS = ${ producer_registers }, CONSUMER_REGISTERS = (504 - PRODUCER_REGISTERS) / 2;

using Element = ${ element.cuda };
using Accumulators = Fragments<CONSUMER_M / 64, 64, B::TILE_MN>;
//% include "epilogue/store_warp.cuh"
template <class Load>
using Stages = Pipeline<Load::STAGES, Load::STAGE_BYTES>;

struct Pipelines {
  static constexpr u32 B_DATA = Stages<A>::DATA_BYTES, SUBTILE_DATA = B_DATA + Stages<B>::DATA_BYTES;
  static constexpr u32 A_BARRIERS = SUBTILE_DATA + 2 * Subtiles::DATA_BYTES, B_BARRIERS = A_BARRIERS + Stages<A>::BARRIER_BYTES;
  static constexpr u32 SUBTILE_BARRIERS = B_BARRIERS + Stages<B>::BARRIER_BYTES;
  static_assert(SUBTILE_BARRIERS + 2 * Subtiles::BARRIER_BYTES == ${ launch.shared_bytes });

  u32 base = shared_base();
  Stages<A> a() const { return {base, base + A_BARRIERS}; }
  Stages<B> b() const { return {base + B_DATA, base + B_BARRIERS}; }
  Subtiles subtiles(int half) const { return {base + SUBTILE_DATA + half * Subtiles::DATA_BYTES, base + SUBTILE_BARRIERS + half * Subtiles::BARRIER_BYTES}; }
};

// Where this block's tile starts within its cluster's.
inline u32 rank() { return blockIdx.x % CLUSTER; }
inline int own_row() { return B::MULTICAST ? rank() * A::TILE_MN : 0; }
inline int own_column() { return A::MULTICAST ? rank() * B::TILE_MN : 0; }

// Calls visit(work, corner) for each work tile of this block.
template <class Visit>
inline void for_each_work_tile(const Arguments& args, Visit visit) {
  const Schedule schedule{args};
#pragma unroll 1
  for (Index index = blockIdx.x / CLUSTER; index < schedule.end_of(blockIdx.x / CLUSTER); index += gridDim.x / CLUSTER) {
    WorkTile work = schedule.work_tile(index);
    const Coord tile = oriented(work.tile);
//% if live_taps
    work = LiveTaps(args, tile.${ "column" if swap_ab else "row" }).clipped(work, ${ schedule.k_tiles });
//% endif
    visit(work, Coord{tile.batch, tile.row + own_row(), tile.column + own_column()});
  }
}

// The producer: one thread for each operand. `start` says whether the operand's rows are M or N.
template <class Load>
inline void produce(const Arguments& args, Stages<Load> pipeline, Index Coord::*start) {
  constexpr int COPIES = Load::TILE_MN / (Load::MULTICAST ? 2 : 1) / least(Load::COPY_ROWS, Load::TILE_MN);
  constexpr int STAGES_PER_K_TILE = Load::TAP_ROWS ? 1 : PARTS;
  const Load load{args};
  const int first_row = Load::MULTICAST ? rank() * Load::TILE_MN / 2 : 0;
  for_each_work_tile(args, [&](const WorkTile& work, Coord corner) {
    if (Load::STATIONARY && pipeline.parity) return;
    Place<Load::COORDINATES> rows[COPIES];
#pragma unroll
    for (int i = 0; i < COPIES; ++i) rows[i] = load.batch(corner.batch) + load.row(corner.*start + first_row + i * Load::COPY_ROWS);
#pragma unroll 1
    for (Index k_tile = work.first_k_tile * STAGES_PER_K_TILE; k_tile < work.end_k_tile * STAGES_PER_K_TILE; k_tile = work.after(k_tile), pipeline.advance()) {
      pipeline.wait_until_empty();
      arrive_expect_tx(pipeline.full(), Load::STAGE_BYTES);
#pragma unroll
      for (int i = 0; i < COPIES; ++i) {
        int at[Load::COORDINATES];
#pragma unroll
        for (int k = 0; k < Load::COORDINATES; ++k) at[k] = (rows[i] + load.k_tile(k_tile))[k];
        const u32 to = pipeline.data() + (first_row + i * Load::COPY_ROWS) * Load::WIDTH;
        if constexpr (Load::IM2COL) tma_load_im2col<Load::MULTICAST>(to, load.map(), pipeline.full(), at);
        else tma_load<Load::MULTICAST>(to, load.map(), pipeline.full(), at);
      }
    }
  });
  // The block must outlive the other's last arrivals at its barriers.
  if constexpr (Load::MULTICAST)
    for (int i = 0; i < Load::STAGES; ++i, pipeline.advance()) pipeline.wait_until_empty();
}

// A consumer's side of an operand's pipeline. A stage is released once the MMAs that read it
// are done, which is known only after the next ones have been issued.
template <class Load>
struct Reader {
  Stages<Load> pipeline;
  u32 spent = 0;  // the barrier that is owed an arrival

  void seek(Index k_tile) {
    if constexpr (Load::STATIONARY) pipeline.stage = k_tile * (Load::TAP_ROWS ? 1 : PARTS);
  }

  void wait(int part) const {
    if (part == 0 || !Load::TAP_ROWS) pipeline.wait_until_full();
  }

  // The matrix descriptor of the stage from `row` on, at its `slice`th 32 bytes of K.
  u64 descriptor(int part, int row, int slice) const {
    constexpr u64 SWIZZLE = Load::MN_MAJOR || Load::WIDTH == 128 ? 1 : Load::WIDTH == 64 ? 2 : 3;
    constexpr u64 TO_NEXT_64_ROWS = Load::MN_MAJOR ? 64 * Load::WIDTH : 16, TO_NEXT_8_LINES = Load::MN_MAJOR ? 1024 : 8 * Load::WIDTH;
    const u32 skipped = (row + part * Load::TAP_ROWS) * Load::WIDTH + slice * (Load::MN_MAJOR ? 2048 : 32);
    const u32 low = (pipeline.data() & 0x3ffff) / 16 + skipped / 16 + u32(TO_NEXT_64_ROWS / 16 << 16);
    return low | TO_NEXT_8_LINES / 16 << 32 | SWIZZLE << 62;
  }

  void release() {
    if (spent && lane() < (Load::MULTICAST ? 2 : 1)) Load::MULTICAST ? arrive_cluster(spent, lane()) : arrive(spent);
    spent = 0;
  }

  void advance(int part) {
    release();
    if (part < PARTS - 1 && Load::TAP_ROWS) return;
    if constexpr (Load::STATIONARY) ++pipeline.stage;
    else spent = pipeline.empty(), pipeline.advance();
  }
};

struct Consumer {
  Reader<A> a;
  Reader<B> b;
  int first_row;

  // Issues one k-tile's MMAs. They overwrite the accumulators unless `add`.
  void start(Accumulators& acc, bool add) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      a.wait(part), b.wait(part);
      wgmma_fence();
//% for slice in range(slices)
      multiply(acc, part, ${ slice }, ${ "add || part" if loop.first else "true" });
//% endfor
      wgmma_commit();
      wgmma_wait<1>();
      a.advance(part), b.advance(part);
    }
  }

  void drain(Accumulators& acc) {
    wgmma_wait<0>();
    a.release(), b.release();
    Accumulators::for_each([&](int i, int j) { fence_operand(acc(i, j)); });
  }

  void multiply(Accumulators& acc, int part, int slice, bool add) const {
#pragma unroll
    for (int i = 0; i < Accumulators::BLOCKS; ++i)
      wgmma<A::MN_MAJOR, B::MN_MAJOR>(Element{}, acc.blocks[i], a.descriptor(part, first_row + 64 * i, slice), b.descriptor(part, 0, slice), add);
  }
};

// The consumer: a warpgroup runs the mainloop, and fills epilogue subtiles.
inline void consume(const Arguments& args, Pipelines pipelines, int half) {
  Consumer consumer{{pipelines.a()}, {pipelines.b()}, half * CONSUMER_M};
  SubtileFiller<true> filler(pipelines.subtiles(half));
  const int first_row = half * CONSUMER_M + threadIdx.x / 32 % 4 * 16;
  for_each_work_tile(args, [&](const WorkTile& work, Coord corner) {
    corner.row += half * CONSUMER_M;
    Accumulators acc{};
    consumer.a.seek(work.first_k_tile), consumer.b.seek(work.first_k_tile);
#pragma unroll 1
    for (Index k_tile = work.first_k_tile; k_tile < work.end_k_tile; k_tile = work.after(k_tile)) consumer.start(acc, k_tile > work.first_k_tile);
    consumer.drain(acc);
    if constexpr (SPLIT_K) if (work.partial) return acc.store_partial(Schedule{args}, work.partial_index, own_row() + first_row, own_column());
    if constexpr (WHOLE_TILES) filler.fill(args, corner, acc);
  });
  filler.finish(args);
}

// The store warp of a consumer moves its epilogue subtiles from and to global memory.
inline void store_half(const Arguments& args, Subtiles subtiles, int half) {
  if constexpr (WHOLE_TILES) {
    StoreWarp warp(args, subtiles);
    for_each_work_tile(args, [&](const WorkTile& work, Coord corner) {
      if (!work.partial) warp.serve({corner.batch, corner.row + half * CONSUMER_M, corner.column});
    });
    warp.finish();
  }
}

KERNEL(384, 1) sm90_wgmma_gemm(const __grid_constant__ Arguments args) {
  const Pipelines pipelines;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // tells the compiler that all lanes agree
  if (lane() == 0) {
    if (warp == 0) prefetch_tensormap(args.a), pipelines.a().init(1, A::MULTICAST ? 16 : 8);
    if (warp == 1) prefetch_tensormap(args.b), pipelines.b().init(1, B::MULTICAST ? 16 : 8);
    if (warp == 2 || warp == 3) pipelines.subtiles(warp - 2).init(1, 4);
    fence_mbarrier_init();
  }
  __syncwarp();
  CLUSTER > 1 ? cluster_sync() : __syncthreads();  // no warp, in either block, uses an mbarrier before its init
  pdl_sync();

  if (warp < 4) {
    reg_dealloc<PRODUCER_REGISTERS>();
    if (warp >= 2) store_half(args, pipelines.subtiles(warp - 2), warp - 2);
    else if (lane() == 0 && warp == 0) produce<A>(args, pipelines.a(), &Coord::row);
    else if (lane() == 0) produce<B>(args, pipelines.b(), &Coord::column);
  } else {
    reg_alloc<CONSUMER_REGISTERS>();
    consume(args, pipelines, warp / 4 - 1);
  }
}
