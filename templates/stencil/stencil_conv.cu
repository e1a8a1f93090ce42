//% import "direct/segment.j2" as segment with context
// A convolution with large filters and few of them in a group, as mainloop.cuh has it, and its epilogue.
// A plane is one filter's results for one image, and a group's channels are outer taps.
struct Coord {
  Index batch, row, column;
};
//% include "epilogue/output.cuh"
//% include "stencil/mainloop.cuh"
${ segment.declare_walks("Results", results) }

KERNEL(THREADS, ${ kernel.resident }) stencil_conv(const __grid_constant__ Arguments args) {
  const Tile tile(args);
  Accumulators acc;
  mainloop(args, tile, acc);
  Pack<Sum, STORED> lines[LINES];
  to_lines(acc.sums, lines);

  const Results results{args};
  const auto first = results.plane(tile.plane) + results.down(tile.down) + results.across(tile.across);
  auto at = [&](int line, int i) { return first + results.down(row_of(line)) + results.across(column_of(line) + i); };
  auto has = [&](int line) { return has_line(args, tile, line); };
  constexpr u32 ALL_LANES = 31;  // a block has one channel
  Output{args}.store<LINES, STORED, true, 1, ALL_LANES>(at, has, [&](int line, int i) { return lines[line][i][0]; });
}
