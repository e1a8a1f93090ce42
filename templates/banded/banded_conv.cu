//% import "common/walk.j2" as walk with context
// Depthwise fprop or dgrad at stride 1, on tensor cores, in any layout: the taps are the filter.
// A block stages a halo and the whole filter for each of its channels, and its warps take turns at those.
// The results go back through the planes, so that each store is a vector along the output's contiguous axis.
//% include "banded/mainloop.cuh"
struct Coord {
  Index batch, row, column;
};
//% include "common/epilogue.cuh"

inline Output::At place_of(const Arguments& args, Cell at) {
  return Output::At${ walk.place(start) }/*% for axis, move in moves.items() %*/ + at.${ axis } * Output::At${ walk.place(move) }/*% endfor %*/;
}

// Applies the epilogue to a vector of channels or of columns, and stores it.
inline void store_vector(const Arguments& args, u32 from, Cell at) {
  constexpr int COLUMNS = Results::PIECE_COLUMNS, LENGTH = Results::PIECE_CHANNELS * COLUMNS, RUN = least(COLUMNS, 2);
  const Output output{args};
  Pack<Output::Element, LENGTH> values;
#pragma unroll
  for (int i = 0; i < LENGTH; i += RUN) {
    const auto sums = load_shared<Pack<float, RUN>>(from + i / COLUMNS * plane_bytes(args) + i % COLUMNS * sizeof(float));
#pragma unroll
    for (int x = 0; x < RUN; ++x)
      values[i + x] = narrow<Output::Element>(output.epilogue(place_of(args, at + Cell{i / COLUMNS, 0, 0, i % COLUMNS + x}), sums[x]));
  }
  store_global(output.address(place_of(args, at)), values);
}

inline void store_results(const Arguments& args, Cell corner) {
  const Results results{args};
#pragma unroll 1
  for (Index piece = threadIdx.x; piece < results.pieces(); piece += THREADS) {
    const Cell at = results.piece(piece);
    const u32 from = opaque(plane(args, at.channel) + results.slot(at));
#pragma unroll
    for (int i = 0; i < Results::PIECE_ROWS; ++i) {
      const Offset y = i * results.spacing();
      const Cell row = corner + at + Cell{0, 0, y};
      if ((at.row + y < results.extent().row) & results.inside(row)) store_vector(args, from + y * results.pitch(), row);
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
