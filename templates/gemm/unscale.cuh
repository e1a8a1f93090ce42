// Takes the place of guard.cuh in a weight gradient, whose scales are the same all along its sums.
// Each of its pieces is a partial sum, so the check is left to guard_weights.cu.
//% include "gemm/channels.cuh"

template <class Sums>
class Guard {
  const Channels channels;
  const Tile corner;

 public:
  Guard(const Arguments& args, Tile corner) : channels{args}, corner(corner) {}

  void begin_run(Index) {}

  void add_run(Sums& totals, Sums& run) {
    Sums::for_each([&](int i, int j) { totals(i, j) += run(i, j); });
  }

  void finish(Sums& totals, bool) {
    Sums::for_each([&](int i, int j) {
      totals(i, j) *= scale_for(channels.of_row(corner.batch, corner.row + Sums::row(i)).largest);
      totals(i, j) *= scale_for(channels.of_column(corner.batch, corner.column + Sums::column(j)).largest);
    });
  }
};
