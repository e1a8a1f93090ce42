// A stencil on the FMA pipe: out[p, q] = the sum of image[p + r, q + s] * filter[r, s], and over any outer taps.
//
// A block owns a tile of one plane of the output, and goes through the filter a chunk at a time. There is one
// stage: other blocks on the SM compute while this one waits. A thread owns a patch of DOWN by ACROSS sums,
// and goes through a chunk in unrolled blocks of taps. The blocks at the filter's ends are smaller, so no
// pixel ever meets a tap that is not there.
//
// A row of a patch is an odd number of 16-byte vectors, which keeps the loads of neighbouring threads in
// different banks. All threads load the same weights, as a broadcast.
constexpr int THREADS = ${ launch.threads }, THREADS_ACROSS = ${ kernel.threads[1] }, DOWN = ${ kernel.patch[0] }, ACROSS = ${ kernel.patch[1] };
constexpr int TILE_ROWS = THREADS / THREADS_ACROSS * DOWN, TILE_COLUMNS = THREADS_ACROSS * ACROSS;
constexpr int CHUNK_ROWS = ${ kernel.chunk[0] }, CHUNK_COLUMNS = ${ kernel.chunk[1] };
constexpr int BLOCK_ROWS = ${ kernel.block[0] }, BLOCK_COLUMNS = ${ kernel.block[1] };
constexpr int LAST_ROWS = ${ kernel.last_block[0] }, LAST_COLUMNS = ${ kernel.last_block[1] };  // what whole blocks leave over
//% include "stencil/arithmetic.cuh"
//% include "stencil/boundary.cuh"
//% include "stencil/halo.cuh"

using Patch = Sum[DOWN][ACROSS];

// Under a long filter, the sums are subtotals that move on every SUBTOTAL_TAPS or so. Their rounding errors then
// do not build up.
struct Accumulators {
  static constexpr int SUBTOTAL_TAPS = ${ kernel.subtotal_taps };
  Patch sums = {}, totals = {};
  int pending = 0;

  void count(int taps) {
    if (SUBTOTAL_TAPS == 0 || (pending += taps) < SUBTOTAL_TAPS) return;
    move(totals, sums), pending = 0;
  }

  // Leaves the whole of each sum in `sums`.
  void finish() {
    if (SUBTOTAL_TAPS > 0) move(sums, totals);
  }

 private:
  static void move(Patch& to, Patch& from) {
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS * PARTS<Sum>; ++i) {
      const int p = i / PARTS<Sum> / ACROSS, q = i / PARTS<Sum> % ACROSS, part = i % PARTS<Sum>;
      to[p][q][part] += from[p][q][part], from[p][q][part] = 0;
    }
  }
};

// COUNT numbers from shared memory, in registers.
template <class T, int COUNT>
struct Run {
  static constexpr int LENGTH = 16 / sizeof(T);
  Pack<T, LENGTH> vectors[ceil_div(COUNT, LENGTH)];

  void load(u32 from) {
#pragma unroll
    for (int i = 0; i < ceil_div(COUNT, LENGTH); ++i) vectors[i] = load_shared<Pack<T, LENGTH>>(from + 16 * i);
  }
  T operator[](int i) const { return vectors[i / LENGTH][i % LENGTH]; }
};

// Where a thread finds a tap in the stage, and the pixel that its first sum multiplies by that.
struct Cursor {
  u32 pixel, weight;
  Cursor moved(int rows, int columns) const {
    return {pixel + u32((rows * HALO_COLUMNS + columns) * sizeof(Pixel)), weight + u32((rows * WEIGHT_COLUMNS + columns) * sizeof(Weight))};
  }
};

// Adds a block of taps. Each row of pixels is loaded once, and meets the rows of weights that are held.
template <int ROWS, int COLUMNS>
inline void add_block(Accumulators& acc, Cursor at) {
  Run<Weight, COLUMNS> weights[ROWS];
#pragma unroll
  for (int y = 0; y < DOWN + ROWS - 1; ++y) {
    Run<Pixel, LEAD + ACROSS + COLUMNS - 1> pixels;
    pixels.load(at.moved(y, 0).pixel);
    if (y < ROWS) weights[y].load(at.moved(y, 0).weight);
#pragma unroll
    for (int s = 0; s < COLUMNS; ++s)
#pragma unroll
      for (int p = 0; p < DOWN; ++p)
#pragma unroll
        for (int q = 0; q < ACROSS; ++q)
          if (0 <= y - p && y - p < ROWS) accumulate(acc.sums[p][q], pixels[LEAD + q + s], weights[y - p][s]);
  }
  acc.count(ROWS * COLUMNS);
}

template <int ROWS>
inline void add_rows(Accumulators& acc, Cursor at, int columns) {
#pragma unroll 1
  for (; columns >= BLOCK_COLUMNS; columns -= BLOCK_COLUMNS, at = at.moved(0, BLOCK_COLUMNS)) add_block<ROWS, BLOCK_COLUMNS>(acc, at);
  if constexpr (LAST_COLUMNS > 0)
    if (columns) add_block<ROWS, LAST_COLUMNS>(acc, at);
}

inline void add_chunk(Accumulators& acc, int rows, int columns) {
  const u32 p = threadIdx.x / THREADS_ACROSS * DOWN, q = threadIdx.x % THREADS_ACROSS * ACROSS;
  Cursor at{shared_base() + u32((p * HALO_COLUMNS + q) * sizeof(Pixel)), shared_base() + WEIGHTS_START};
#pragma unroll 1
  for (; rows >= BLOCK_ROWS; rows -= BLOCK_ROWS, at = at.moved(BLOCK_ROWS, 0)) add_rows<BLOCK_ROWS>(acc, at, columns);
  if constexpr (LAST_ROWS > 0)
    if (rows) add_rows<LAST_ROWS>(acc, at, columns);
}

// The indices of a block's first result.
struct Tile {
  Index plane, down, across;

  explicit Tile([[maybe_unused]] const Arguments& args) {
    Index index = blockIdx.x;
//% for name, count, step in kernel.order
    ${ name } = take(index, ${ divisor(count) }) * ${ step };
//% endfor
  }
};

inline void mainloop(const Arguments& args, Tile tile, Accumulators& acc) {
  const Images images{args};
  const Filters filters{args};
  const Site origin = images.plane(tile.plane) + images.down(tile.down) + images.across(tile.across);
  const Offset taps_down = ${ kernel.taps[0] }, taps_across = ${ kernel.taps[1] };
  pdl_sync();
#pragma unroll 1
  for (Index outer = 0; outer < Index(${ kernel.outer_taps }); ++outer)
#pragma unroll 1
    for (Offset r = 0; r < taps_down; r += CHUNK_ROWS)
#pragma unroll 1
      for (Offset s = 0; s < taps_across; s += CHUNK_COLUMNS) {
        const int rows = least<Offset>(CHUNK_ROWS, taps_down - r), columns = least<Offset>(CHUNK_COLUMNS, taps_across - s);
        if (outer | r | s) __syncthreads();  // every thread is done with the stage, before any refills it
        Halo(args, origin + images.outer(outer) + images.tap_down(r) + images.tap_across(s)).stage();
        stage_weights(args, (filters.plane(tile.plane) + filters.outer(outer) + filters.tap_down(r) + filters.tap_across(s))[0], rows, columns);
        cp_async_wait<0>();
        __syncthreads();  // the stage is whole, before any thread reads it
        add_chunk(acc, rows, columns);
      }
  acc.finish();
}

// A thread stores LINES vectors of STORED results, and its neighbours store those next to them.
constexpr int STORED = ${ kernel.stored }, PER_ROW = ACROSS / STORED, LINES = DOWN * PER_ROW;
inline Index row_of(int line) { return threadIdx.x / THREADS_ACROSS * DOWN + line / PER_ROW; }
inline Index column_of(int line) { return (line % PER_ROW * THREADS_ACROSS + threadIdx.x % THREADS_ACROSS) * STORED; }

inline bool has_line([[maybe_unused]] const Arguments& args, Tile tile, int line) {
  return (tile.down + row_of(line) < Index(${ c.sizes.p })) & (tile.across + column_of(line) < Index(${ c.sizes.q }));
}

// Hands each thread the sums of its lines. Those of a wider patch change threads through shared memory.
inline void to_lines(const Patch& sums, Pack<Sum, STORED> (&lines)[LINES]) {
  if constexpr (PER_ROW == 1) {
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; ++i) lines[i / STORED][i % STORED] = sums[i / ACROSS][i % ACROSS];
  } else {
    constexpr int LENGTH = 16 / sizeof(Sum);
    auto slot = [](u32 row, u32 column) { return shared_base() + u32((row * TILE_COLUMNS + column) * sizeof(Sum)); };
    __syncthreads();  // every thread is done with the stage, before the tile takes its place
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; i += LENGTH) {
      Pack<Sum, LENGTH> vector;
#pragma unroll
      for (int j = 0; j < LENGTH; ++j) vector[j] = sums[i / ACROSS][i % ACROSS + j];
      store_shared(slot(row_of(0) + i / ACROSS, threadIdx.x % THREADS_ACROSS * ACROSS + i % ACROSS), vector);
    }
    __syncthreads();  // the tile is whole, before any thread reads it
#pragma unroll
    for (int line = 0; line < LINES; ++line) lines[line] = load_shared<Pack<Sum, STORED>>(slot(row_of(line), column_of(line)));
  }
}
