// One channel's correlation on tensor cores:
//     result[y, x] = sum over r, s of pixel[y + r - padding, x + s - padding] * tap[r, s]
// A row of taps is a banded (Toeplitz) matrix, band[x, j] = tap[r, j - x], which multiplies rows of pixels.
//
//     M   16 columns of results, the even ones first       A is the band, put together from three words a lane
//     N   8 strips of DOWN rows, of one image or several   B is one row of pixels from each strip
//     K   a block of 16 columns of pixels, 4 a lane
//
// A warp has accumulators for DOWN by ACROSS such products. Row y + 1 under the taps of row r meets the pixels
// that row y meets under row r + 1, so those stay in a window of registers. A row of taps then costs
// 3 + 2 * ACROSS cycles of shared memory for DOWN * ACROSS products.
//% include "ptx/sm80.cuh"
//% include "banded/staging.cuh"
constexpr int DOWN = ${ kernel.down }, ACROSS = ${ kernel.across }, BLOCK = 16;
constexpr u32 ALL_LANES = ~0u;
using Accumulators = float[DOWN][ACROSS][4];

inline int warp() { return threadIdx.x / 32; }

// In this order, the four strips that half a warp loads or stores at once are in different banks.
inline u32 strip_at(u32 n) { return n ^ n / 4; }

// The pixels under a box of results and a box of taps. Rows and whole blocks of padding are not staged.
struct Halo {
  Cell corner;
  Offset rows_above, blocks_before;  // that are left out

  // `sum` is that of the corners of the two boxes.
  Halo(const Arguments& args, Cell sum) {
    const Offset top = sum.row - ${ kernel.padding[0] }, left = sum.column - ${ kernel.lead };
    rows_above = -least(top, Offset(0)), blocks_before = -least(left, Offset(0)) / BLOCK;
    corner = {sum.channel, sum.image, top + rows_above, left + BLOCK * blocks_before};
  }

  bool has_block(const Arguments& args, Offset block) const {
    return (block >= 0) & (corner.column + BLOCK * block < ${ kernel.pixels.array.sizes.column });
  }
};

inline void stage_operands(const Arguments& args, Halo halo, Cell first_tap) {
  stage(Pixels{args}, halo.corner, threadIdx.x);
  stage(Taps{args}, first_tap, THREADS - 1 - threadIdx.x);  // the last threads have the fewest pixels
}

// A lane's part of the bands: four neighbouring taps for an even column of results, and for the next
// column the four that start one earlier. `first` is the earliest of the five.
struct Bands {
  u32 address, pitch, selector;
  bool has_word[3];

  Bands(Taps taps, u32 plane, Cell first) : pitch(taps.pitch()), selector(first.column & 1 ? 0x5432 : 0x3210) {
    first.column &= ~1;
    address = opaque(plane + taps.slot(first));
#pragma unroll
    for (int i = 0; i < 3; ++i) has_word[i] = Index(first.column + 2 * i) < Index(taps.extent().column);
  }

  Pack<u32, 4> load(int row) const {
    u32 words[3] = {};
#pragma unroll
    for (int i = 0; i < 3; ++i)
      if (has_word[i]) words[i] = load_shared<u32>(address + row * pitch + 4 * i);
    return {__byte_perm(words[0], words[1], selector + 0x2222), __byte_perm(words[0], words[1], selector),
            __byte_perm(words[1], words[2], selector + 0x2222), __byte_perm(words[1], words[2], selector)};
  }
};

// Adds the products of one image's taps with the blocks of pixels that are `step` to the right of the results.
inline void multiply_step(const Arguments& args, Accumulators& acc, u32 plane, Halo halo, int image, int step) {
  const Pixels pixels{args};
  const Taps taps{args};
  const Offset block = step - halo.blocks_before;
  bool is_live[ACROSS], any = false;
#pragma unroll
  for (int x = 0; x < ACROSS; ++x) any |= is_live[x] = halo.has_block(args, block + x);
  if (!any) return;

  const u32 strips = ${ kernel.strips }, strip = strip_at(lane() / 4);
  const Offset top = Offset(strip % strips * DOWN) - halo.rows_above, k = lane() % 4 * 4;
  const u32 first_pixel = opaque(plane + pixels.slot({0, Offset(image + strip / strips), top, BLOCK * block + k}));
  const Bands bands(taps, plane, {0, image, 0, BLOCK * step + k - int(lane()) / 4 * 2 - 1 - ${ kernel.lead - kernel.padding[1] }});

  Pack<u32, 2> window[DOWN][ACROSS];
  const auto load_row = [&](auto& row, int y) {
#pragma unroll
    for (int x = 0; x < ACROSS; ++x) {
      row[x] = {};
      if ((ACROSS == 1 || is_live[x]) & (Index(top + y) < Index(pixels.extent().row)))
        row[x] = load_shared<Pack<u32, 2>>(first_pixel + y * pixels.pitch() + x * BLOCK * sizeof(Element));
    }
  };
  const auto multiply_row = [&](int r, int turn) {
    load_row(window[(turn + DOWN - 1) % DOWN], r + DOWN - 1);
    const auto band = bands.load(r);
#pragma unroll
    for (int x = 0; x < ACROSS; ++x) {
      if (ACROSS > 1 && !is_live[x]) continue;
#pragma unroll
      for (int y = 0; y < DOWN; ++y) mma(Element{}, acc[y][x], band, window[(turn + y) % DOWN][x][0], window[(turn + y) % DOWN][x][1]);
    }
  };

  constexpr int TURNS = DOWN * ceil_div(4, DOWN);  // the window comes round to where it was
  const int rows = taps.extent().row, whole = rows / TURNS * TURNS;
#pragma unroll
  for (int y = 0; y < DOWN - 1; ++y) load_row(window[y], y);
#pragma unroll 1
  for (int r = 0; r < whole; r += TURNS)
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) multiply_row(r + turn, turn);
#pragma unroll
  for (int turn = 0; turn < TURNS - 1; ++turn)
    if (whole + turn < rows) multiply_row(whole + turn, turn);
}

// Padding is skipped, though a tap that is not finite would make NaN of it. A product with zeros finds such a tap.
inline bool taps_are_finite(const Arguments& args, u32 plane) {
  const u32 first = ${ kernel.taps.first_byte }, bytes = ${ kernel.taps.nbytes };
  float products[4] = {};
#pragma unroll 1
  for (u32 done = 0; done < bytes; done += 32 * 16)
    mma(Element{}, products, load_shared<Pack<u32, 4>>(plane + first + least(done + int(lane()) * 16, bytes - 16)), 0, 0);
  return __all_sync(ALL_LANES, isfinite(products[0] + products[2]));
}

// Adds the correlation of what is staged, and returns whether the accumulators can stand for it.
inline bool multiply(const Arguments& args, Accumulators& acc, u32 plane, Halo halo) {
#pragma unroll 1
  for (int image = 0; image < Taps{args}.extent().image; ++image)
#pragma unroll 1
    for (int step = 0; step < ${ kernel.steps }; ++step) multiply_step(args, acc, plane, halo, image, step);
  return taps_are_finite(args, plane);
}

// One result's sum over a box of taps, by plain multiply-adds from global memory.
inline float direct_sum(const Arguments& args, Cell result, Cell first_tap) {
  const Pixels pixels{args};
  const Taps taps{args};
  float sum = 0;
#pragma unroll 1
  for (Offset row = 0; row < taps.extent().image * taps.extent().row && sum == sum; ++row) {
    float part = 0;
#pragma unroll 1
    for (Offset column = 0; column < taps.extent().column; ++column) {
      const Cell tap = first_tap + Cell{0, row / taps.extent().row, row % taps.extent().row, column};
      const Cell pixel = tap + Cell{0, result.image, result.row - ${ kernel.padding[0] }, result.column - ${ kernel.padding[1] }};
      if (!taps.inside(tap)) break;
      part = fma(pixels.inside(pixel) ? widen(load_global<Element>(pixels.address(pixel))) : 0.f, widen(load_global<Element>(taps.address(tap))), part);
    }
    sum += part;
  }
  return sum;
}

// Calls visit(cell, address) for the results in a plane that the array has. The warp's lanes take turns.
template <class Visit>
inline void for_each_result(Results results, u32 plane, Cell corner, Visit visit) {
#pragma unroll 1
  for (Index i = lane(); i < 8 * DOWN * ACROSS * BLOCK; i += 32) {
    Index index = i;
    const Offset column = take(index, ACROSS * BLOCK), row = take(index, results.extent().row);
    const Cell at{0, Offset(index), row, column};
    if (results.inside(corner + at)) visit(corner + at, plane + results.slot(at));
  }
}

// Puts the accumulators in the plane, in the place of its operands. The band's zeros spread a NaN or an
// infinity to results that have no such term, so each that is not finite gives way to recompute(cell).
template <class Recompute>
inline void stash(const Arguments& args, const Accumulators& acc, bool is_sound, u32 plane, Cell corner, Recompute recompute) {
  const Results results{args};
  float total = 0;
  __syncwarp();  // every lane has read its operands
#pragma unroll
  for (int i = 0; i < DOWN * ACROSS * 2; ++i) {
    const int y = i / 2 / ACROSS, x = i / 2 % ACROSS, strip = strip_at(lane() % 4 * 2 + i % 2);
    const Pack<float, 2> pair{acc[y][x][i % 2], acc[y][x][i % 2 + 2]};
    store_shared(plane + results.slot({0, 0, strip * DOWN + y, x * BLOCK + int(lane()) / 4 * 2}), pair);
    total += pair[0] + pair[1];
  }
  __syncwarp();  // every lane's results are in the plane
  if (__all_sync(ALL_LANES, is_sound & isfinite(total))) return;
  for_each_result(results, plane, corner, [&](Cell at, u32 address) {
    if (!is_sound || !isfinite(load_shared<float>(address))) store_shared(address, recompute(at));
  });
}

// Takes the corner of a box off a flat index over the boxes that cover an array, with channels fastest.
inline Cell take_corner(Index& index, Cell counts, Cell extent) {
  const Offset channel = take(index, counts.channel), column = take(index, counts.column), row = take(index, counts.row);
  return {channel * extent.channel, Offset(take(index, counts.image)) * extent.image, row * extent.row, column * extent.column};
}
