// Takes the place of guard.cuh in a weight gradient, whose scales are the same all along its sums.
// Each of its pieces is a partial sum, so the check is left to guard_wgrad.cu.
//% include "emulation/channels.cuh"

template <class Accumulators>
class Guard {
  const Channels channels;
  const Coord corner;

 public:
  Guard(const Arguments& args, Coord corner) : channels{args}, corner(corner) {}

  void begin_run(Index) {}

  void add_run(Accumulators& totals, Accumulators& run) {
    Accumulators::for_each([&](int i, int j) { totals(i, j) += run(i, j); });
  }

  void finish(Accumulators& totals, bool) {
    Accumulators::for_each([&](int i, int j) {
      totals(i, j) *= scale_for(channels.of_row(corner.batch, corner.row + Accumulators::row(i)).largest);
      totals(i, j) *= scale_for(channels.of_column(corner.batch, corner.column + Accumulators::column(j)).largest);
    });
  }
};
