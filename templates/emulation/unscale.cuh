// Takes the place of guard.cuh in wgrad, whose scales are constant along K. A split-K block has only
// partials, so the check is left to guard_wgrad.cu, which follows the reduction.
//% include "emulation/channels.cuh"

template <class Accumulators>
class Guard {
  const Channels channels;
  const Coord corner;

 public:
  Guard(const Arguments& args, Coord corner) : channels{args}, corner(corner) {}

  void begin_run(Index) {}

  void add_run(Accumulators& acc, Accumulators& run) {
    Accumulators::for_each([&](int i, int j) { acc(i, j) += run(i, j); });
  }

  void unscale(Accumulators& acc, bool) {
    Accumulators::for_each([&](int i, int j) {
      acc(i, j) *= scale_for(channels.of_row(corner.batch, corner.row + Accumulators::row(i)).largest);
      acc(i, j) *= scale_for(channels.of_column(corner.batch, corner.column + Accumulators::column(j)).largest);
    });
  }
};
