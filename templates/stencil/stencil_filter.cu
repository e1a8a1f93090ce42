// A filter of `convkern.signal` or `convkern.ndimage`, as mainloop.cuh has it.
//% include "stencil/mainloop.cuh"
//% include "stencil/result.cuh"

KERNEL(THREADS, ${ kernel.resident }) stencil_filter(const __grid_constant__ Arguments args) {
  const Tile tile(args);
  Accumulators acc;
  mainloop(args, tile, acc);
  Pack<Sum, STORED> lines[LINES];
  to_lines(acc.sums, lines);

  const Results results{args};
  const auto first = results.plane(tile.plane) + results.down(tile.down) + results.across(tile.across);
#pragma unroll
  for (int line = 0; line < LINES; ++line) {
    Pack<Result, STORED> values;
#pragma unroll
    for (int i = 0; i < STORED; ++i) values[i] = to_result(lines[line][i]);
    const auto at = first + results.down(row_of(line)) + results.across(column_of(line));
    if (has_line(args, tile, line)) store_global(static_cast<Result*>(args.out) + at[0], values);
  }
}
