//% import "common/walk.j2" as walk with context
// Depthwise fprop or dgrad at stride 1, on tensor cores, in any layout: the taps are the filter.
// A block stages a halo and the whole filter for each of its channels, and its warps take turns at those.
// The results go back through the planes, so that each store is a vector along the output's contiguous axis.
//% include "banded/mainloop.cuh"
struct Coord {
  Index batch, row, column;
};
//% include "epilogue/output.cuh"

inline At place_of(const Arguments& args, Cell at) {
  return At${ walk.place(start) }/*% for axis, move in moves.items() %*/ + at.${ axis } * At${ walk.place(move) }/*% endfor %*/;
}

// A thread stores the rows of a piece, each a vector of channels or of columns.
inline void store_results(const Arguments& args, Cell corner) {
  constexpr int CHANNELS = Results::PIECE_CHANNELS, COLUMNS = Results::PIECE_COLUMNS, RUN = least(COLUMNS, 2);
  const Results results{args};
#pragma unroll 1
  for (Index piece = threadIdx.x; piece < results.pieces(); piece += THREADS) {
    const Cell at = results.piece(piece);
    const u32 from = opaque(plane(args, at.channel) + results.slot(at));
#pragma unroll
    for (int row = 0; row < Results::PIECE_ROWS; ++row) {
      const Offset y = row * results.spacing();
      auto cell = [&](int i) { return corner + at + Cell{i / COLUMNS, 0, y, i % COLUMNS}; };
      if (!((at.row + y < results.extent().row) & results.inside(cell(0)))) continue;
      Pack<float, RUN> sums;
      Output{args}.store<1, CHANNELS * COLUMNS, true, CHANNELS>([&](int, int i) { return place_of(args, cell(i)); }, [](int) { return true; }, [&](int, int i) {
        if (i % RUN == 0) sums = load_shared<Pack<float, RUN>>(from + y * results.pitch() + i / COLUMNS * plane_bytes(args) + i % COLUMNS * sizeof(float));
        return sums[i % RUN];
      });
    }
  }
}

KERNEL(THREADS, ${ kernel.resident }) banded_conv(const __grid_constant__ Arguments args) {
  Index index = blockIdx.x;
  const Cell corner = take_corner(index, ${ walk.place(kernel.results.counts) }, Results{args}.extent());
  const Halo halo(args, corner);
  pdl_sync();
  stage_operands(args, halo, {corner.channel});
  __syncthreads();  // every plane is staged

#pragma unroll 1
  for (int channel = warp(); channel < CHANNELS; channel += WARPS) {
    Accumulators acc = {};
    const bool is_sound = multiply(args, acc, plane(args, channel), halo);
    stash(args, acc, is_sound, plane(args, channel), corner + Cell{channel}, [&](Cell at) { return direct_sum(args, at, {at.channel}); });
  }
  __syncthreads();  // every plane has its results
  store_results(args, corner);
}
