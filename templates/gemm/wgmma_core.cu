//% import "gemm/feed.j2" as feed with context
// out[row, column] = sum over the depth of a[row, depth] * b[column, depth], on Hopper's tensor cores.
//
// A block stays on its multiprocessor, and takes one tile of A::ROWS by B::ROWS after another.
// Its warps each have one job, and hand their work on through rings in shared memory:
//
//     warp 0 copies A \ / warpgroup 1 multiplies the tile's upper half -> warp 2 stores it
//                      X
//     warp 1 copies B / \ warpgroup 2 multiplies the tile's lower half -> warp 3 stores it
//
// So the next tile's operands arrive, and the last tile's results leave, during this one's products.
//
// A step is PARTS stages deep. An operand in strips needs only one stage for them all: the taps of
// a filter row see the same pixels, each TAP_ROWS further on. In a pair of blocks, the two have
// neighbouring tiles, and each copies half of the SHARED operand for both.
//% include "common/tensor_core.cuh"
//% include "common/hopper.cuh"
//% include "gemm/schedule.cuh"
//% include "gemm/output.cuh"
//% include "gemm/fragments.cuh"
//% include "gemm/slab.cuh"
//% include "gemm/ring.cuh"
//% if scales
//% include scales.template
//% endif
${ feed.declare("A", a, rings.a) }
${ feed.declare("B", b, rings.b) }

constexpr int PARTS = ${ parts }, CLUSTER = ${ launch.cluster }, HALF_ROWS = A::ROWS / 2;
constexpr int HELPER_REGISTERS = ${ helper_registers }, MULTIPLIER_REGISTERS = (504 - HELPER_REGISTERS) / 2;

using Element = ${ element.cuda };
using Sums = Fragments<HALF_ROWS / 64, 64, B::ROWS>;
using Outgoing = Slab<64>;
using Slabs = Ring<${ rings.slabs }, Outgoing::BYTES>;
template <class Feed>
using Stages = Ring<Feed::STAGES, Feed::STAGE_BYTES>;

struct Rings {
  static constexpr u32 B_DATA = Stages<A>::DATA_BYTES, SLAB_DATA = B_DATA + Stages<B>::DATA_BYTES;
  static constexpr u32 A_BARRIERS = SLAB_DATA + 2 * Slabs::DATA_BYTES, B_BARRIERS = A_BARRIERS + Stages<A>::BARRIER_BYTES;
  static constexpr u32 SLAB_BARRIERS = B_BARRIERS + Stages<B>::BARRIER_BYTES;
  static_assert(SLAB_BARRIERS + 2 * Slabs::BARRIER_BYTES == ${ launch.shared_bytes });

  u32 base = shared_base();
  Stages<A> a() const { return {base, base + A_BARRIERS}; }
  Stages<B> b() const { return {base + B_DATA, base + B_BARRIERS}; }
  Slabs slabs(int half) const { return {base + SLAB_DATA + half * Slabs::DATA_BYTES, base + SLAB_BARRIERS + half * Slabs::BARRIER_BYTES}; }
};

// Where this block's tile starts within its pair's.
inline u32 rank() { return blockIdx.x % CLUSTER; }
inline int own_row() { return B::SHARED ? rank() * A::ROWS : 0; }
inline int own_column() { return A::SHARED ? rank() * B::ROWS : 0; }

// Calls visit(piece, corner) for each piece of this block.
template <class Visit>
inline void for_each_piece(const Arguments& args, Visit visit) {
  const Schedule schedule{args};
#pragma unroll 1
  for (Index index = blockIdx.x / CLUSTER; index < schedule.pieces(); index += gridDim.x / CLUSTER) {
    const Piece piece = schedule.piece(index);
    const Tile tile = turned(piece.tile);
    visit(piece, Tile{tile.batch, tile.row + own_row(), tile.column + own_column()});
  }
}

// Calls visit(block, first column) for each slab of half a tile.
template <class Visit>
inline void for_each_slab(Visit visit) {
  constexpr int ACROSS = ceil_div(B::ROWS, Outgoing::COLUMNS);
  unrolled<Sums::BLOCKS * ACROSS>([&](auto slab) { visit(slab / ACROSS, Constant<slab % ACROSS * Outgoing::COLUMNS>{}); });
}

// The job of one thread for each operand. `start` says whether its rows are the tile's rows or columns.
template <class Feed>
inline void copy_operand(const Arguments& args, Stages<Feed> ring, Index Tile::*start) {
  constexpr int COPIES = Feed::ROWS / (Feed::SHARED ? 2 : 1) / least(Feed::COPY_ROWS, Feed::ROWS);
  constexpr int STAGES_A_STEP = Feed::TAP_ROWS ? 1 : PARTS;
  const Feed feed{args};
  const int first_row = Feed::SHARED ? rank() * Feed::ROWS / 2 : 0;
  for_each_piece(args, [&](const Piece& piece, Tile corner) {
    Place<Feed::COORDINATES> rows[COPIES];
#pragma unroll
    for (int i = 0; i < COPIES; ++i) rows[i] = feed.batch(corner.batch) + feed.row(corner.*start + first_row + i * Feed::COPY_ROWS);
#pragma unroll 1
    for (Index step = piece.first_step * STAGES_A_STEP; step < piece.end_step * STAGES_A_STEP; ++step, ring.advance()) {
      ring.wait_until_empty();
      arrive_expecting(ring.full(), Feed::STAGE_BYTES);
#pragma unroll
      for (int i = 0; i < COPIES; ++i) {
        int at[Feed::COORDINATES];
#pragma unroll
        for (int k = 0; k < Feed::COORDINATES; ++k) at[k] = (rows[i] + feed.step(step))[k];
        const u32 to = ring.data() + (first_row + i * Feed::COPY_ROWS) * Feed::WIDTH;
        if constexpr (Feed::PIXELS) copy_pixels<Feed::SHARED>(to, feed.map(), ring.full(), at);
        else copy_box<Feed::SHARED>(to, feed.map(), ring.full(), at);
      }
    }
  });
  // The block must outlive the other's last arrivals at its barriers.
  if constexpr (Feed::SHARED)
    for (int i = 0; i < Feed::STAGES; ++i, ring.advance()) ring.wait_until_empty();
}

// The multipliers' side of an operand's ring. A stage is given back once the products that read it
// are done, which is known only after the next ones have been started.
template <class Feed>
struct Reader {
  Stages<Feed> ring;
  u32 spent = 0;  // the barrier that is owed an arrival

  void wait(int part) const {
    if (part == 0 || !Feed::TAP_ROWS) ring.wait_until_full();
  }

  // For wgmma: the stage from `row` on, at its `slice`th 32 bytes of depth.
  u64 descriptor(int part, int row, int slice) const {
    constexpr u64 SWIZZLE = Feed::ACROSS || Feed::WIDTH == 128 ? 1 : Feed::WIDTH == 64 ? 2 : 3;
    constexpr u64 TO_NEXT_64_ROWS = Feed::ACROSS ? 64 * Feed::WIDTH : 16, TO_NEXT_8_LINES = Feed::ACROSS ? 1024 : 8 * Feed::WIDTH;
    const u32 skipped = (row + part * Feed::TAP_ROWS) * Feed::WIDTH + slice * (Feed::ACROSS ? 2048 : 32);
    const u32 low = (ring.data() & 0x3ffff) / 16 + skipped / 16 + u32(TO_NEXT_64_ROWS / 16 << 16);
    return low | TO_NEXT_8_LINES / 16 << 32 | SWIZZLE << 62;
  }

  void give_back() {
    if (spent && lane() < (Feed::SHARED ? 2 : 1)) Feed::SHARED ? arrive_in_block(spent, lane()) : arrive(spent);
    spent = 0;
  }

  void move_on(int part) {
    give_back();
    if (part == PARTS - 1 || !Feed::TAP_ROWS) spent = ring.empty(), ring.advance();
  }
};

struct Multiplier {
  Reader<A> a;
  Reader<B> b;
  int first_row;

  // Starts one step's products. They replace the sums unless `add`.
  void start(Sums& sums, bool add) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      a.wait(part), b.wait(part);
      begin_products();
//% for slice_a, slice_b in products
      multiply(sums, part, ${ slice_a }, ${ slice_b }, ${ "add || part" if loop.first else "true" });
//% endfor
      commit_products();
      wait_for_products<1>();
      a.move_on(part), b.move_on(part);
    }
  }

  void finish(Sums& sums) {
    wait_for_products<0>();
    a.give_back(), b.give_back();
    Sums::for_each([&](int i, int j) { settle(sums(i, j)); });
  }

  void multiply(Sums& sums, int part, int slice_a, int slice_b, bool add) const {
#pragma unroll
    for (int i = 0; i < Sums::BLOCKS; ++i)
      wgmma<A::ACROSS, B::ACROSS>(Element{}, sums.blocks[i], a.descriptor(part, first_row + 64 * i, slice_a), b.descriptor(part, 0, slice_b), add);
  }
};

// The job of a warpgroup.
inline void multiply_half(const Arguments& args, Rings rings, int half) {
  Multiplier multiplier{{rings.a()}, {rings.b()}, half * HALF_ROWS};
  Slabs slabs = rings.slabs(half);
  const int row_in_slab = threadIdx.x / 32 % 4 * 16, first_row = half * HALF_ROWS + row_in_slab;
  for_each_piece(args, [&](const Piece& piece, Tile corner) {
    corner.row += first_row;
//% if scales
    Sums sums{}, run;
    Guard<Sums> guard(args, corner);
#pragma unroll 1
    for (Index step = piece.first_step; step < piece.end_step; ++step) {
      guard.begin_run(step);
      multiplier.start(run, false);
      multiplier.finish(run);
      guard.add_run(sums, run);
    }
    guard.finish(sums, piece.partial);
//% else
    Sums sums{};
#pragma unroll 1
    for (Index step = piece.first_step; step < piece.end_step; ++step) multiplier.start(sums, step > piece.first_step);
    multiplier.finish(sums);
//% endif
    if (piece.partial) return sums.store_partial(Schedule{args}, piece.slot, own_row() + first_row, own_column());
    for_each_slab([&](int block, auto column) {
      slabs.wait_until_empty();
      Outgoing{slabs.data()}.fill<column>(Output{args}, corner, sums, block, row_in_slab);
      arrive(slabs.full());
      slabs.advance();
    });
  });
}

// The job of one warp for each warpgroup.
inline void store_half(const Arguments& args, Slabs slabs, int half) {
  for_each_piece(args, [&](const Piece& piece, Tile corner) {
    if (piece.partial) return;
    for_each_slab([&](int block, auto column) {
      slabs.wait_until_full();
      const Tile first{corner.batch, corner.row + half * HALF_ROWS + 64 * block, corner.column + column};
      Outgoing{slabs.data()}.drain<least(Outgoing::COLUMNS, B::ROWS - column)>(Output{args}, first);
      arrive(slabs.empty());
      slabs.advance();
    });
  });
}

KERNEL(384, 1) wgmma_core(const __grid_constant__ Arguments args) {
  const Rings rings;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // tells the compiler that all lanes agree
  if (lane() == 0) {
    if (warp == 0) prefetch_map(args.a), rings.a().init(1, A::SHARED ? 16 : 8);
    if (warp == 1) prefetch_map(args.b), rings.b().init(1, B::SHARED ? 16 : 8);
    if (warp == 2 || warp == 3) rings.slabs(warp - 2).init(128, 32);
    publish_barriers();
  }
  __syncwarp();
  CLUSTER > 1 ? synchronise_cluster() : __syncthreads();  // the barriers are ready
  follow_earlier_kernels();

  if (warp < 4) {
    give_registers<HELPER_REGISTERS>();
    if (warp >= 2) store_half(args, rings.slabs(warp - 2), warp - 2);
    else if (lane() == 0 && warp == 0) copy_operand<A>(args, rings.a(), &Tile::row);
    else if (lane() == 0) copy_operand<B>(args, rings.b(), &Tile::column);
  } else {
    take_registers<MULTIPLIER_REGISTERS>();
    multiply_half(args, rings, warp / 4 - 1);
  }
}
