// A stage in shared memory: a chunk of the filter, and the pixels that it meets under a tile.
//
// The pixels start LEAD columns early, so that a VECTOR of them is aligned in the image too. Such a
// vector lies wholly inside the image or wholly outside.
constexpr int HALO_ROWS = ${ kernel.halo[0] }, HALO_COLUMNS = ${ kernel.halo[1] }, VECTOR = ${ kernel.vector }, LEAD = ${ kernel.lead };
constexpr int ROW_VECTORS = HALO_COLUMNS / VECTOR, HALO_VECTORS = HALO_ROWS * ROW_VECTORS, TURNS = ceil_div(HALO_VECTORS, THREADS);
constexpr int WEIGHT_COLUMNS = ${ kernel.weight_columns }, WEIGHTS_START = HALO_ROWS * HALO_COLUMNS * sizeof(Pixel);
constexpr int ROW = EDGED_AXES - 1, COLUMN = EDGED_AXES;  // the parts of a Site
constexpr bool IS_ASYNC = ${ kernel.is_async };  // whether cp.async brings the pixels, as they need no conversion
static_assert(WEIGHTS_START + CHUNK_ROWS * WEIGHT_COLUMNS * sizeof(Weight) <= ${ launch.shared_bytes });

//% set down, across = c.a.bounds[-2:]
struct Halo {
  const Arguments& args;
  Site corner;
  bool has_plane;

  Halo(const Arguments& args, Site first) : args(args), corner(moved(first, 0, -LEAD)), has_plane(bring_inside<ROW - 1>(args, corner)) {}

  void stage() const {
    stage_inside();
    if (!is_inside(corner) || !is_inside(moved(corner, HALO_ROWS - 1, HALO_COLUMNS - 1))) stage_outside();
    cp_async_commit();
  }

 private:
  Site moved(Site at, int rows, int columns) const {
    at.parts[0] += Offset(rows) * ${ down.stride } + Offset(columns) * ${ across.stride };
    at.parts[ROW] += rows, at.parts[COLUMN] += columns;
    return at;
  }

  Site site(u32 vector) const { return moved(corner, vector / ROW_VECTORS, vector % ROW_VECTORS * VECTOR); }
  bool is_inside(Site at) const { return has_plane & (Index(at[ROW]) < Index(${ down.limit })) & (Index(at[COLUMN]) < Index(${ across.limit })); }
  static u32 slot(u32 vector) { return shared_base() + vector * VECTOR * sizeof(Pixel); }

  // Pixels that pass through registers go in batches, whose loads are in flight together.
  void stage_inside() const {
    constexpr int BATCH = ceil_div(TURNS, ceil_div(TURNS, ${ kernel.most_in_flight }));
    using Stored = Pack<StoredPixel, VECTOR>;
#pragma unroll 1
    for (u32 first = opaque(u32(threadIdx.x)); first < HALO_VECTORS; first += BATCH * THREADS) {
      [[maybe_unused]] Stored loaded[BATCH] = {};
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const u32 vector = first + i * THREADS;
        const Site at = site(vector);
        const bool is_wanted = (vector < HALO_VECTORS) & is_inside(at);
        if constexpr (IS_ASYNC) cp_async<VECTOR * sizeof(Pixel)>(slot(vector), address(args, at[0]), true, is_wanted);
        else if (is_wanted) loaded[i] = load_global<Stored>(address(args, at[0]));
      }
#pragma unroll
      for (int i = 0; i < (IS_ASYNC ? 0 : BATCH); ++i) {
        Pack<Pixel, VECTOR> pixels;
#pragma unroll
        for (int j = 0; j < VECTOR; ++j) pixels[j] = to_pixel(loaded[i][j]);
        if (first + i * THREADS < HALO_VECTORS) store_shared(slot(first + i * THREADS), pixels);
      }
    }
  }

  // A thread has the same vectors as above, so it overwrites only what it has stored itself.
  void stage_outside() const {
#pragma unroll 1
    for (u32 vector = threadIdx.x; vector < HALO_VECTORS; vector += THREADS) {
      Site first = site(vector);
      if (is_inside(first)) continue;
      bring_inside<ROW>(args, first);
      [[maybe_unused]] Pack<Pixel, VECTOR> pixels;
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) {
        Site at = moved(first, 0, j);
        if (boundary(args) == CONSTANT || !bring_inside(args, at)) pixels[j] = fill(args);
        else if constexpr (IS_ASYNC) cp_async<sizeof(Pixel)>(slot(vector) + j * sizeof(Pixel), address(args, at[0]), true, true);
        else pixels[j] = to_pixel(load_global<StoredPixel>(address(args, at[0])));
      }
      if (boundary(args) == CONSTANT || !IS_ASYNC) store_shared(slot(vector), pixels);
    }
  }
};

// Stages so many rows and columns of weights, from the one at `first` on.
inline void stage_weights(const Arguments& args, Offset first, int rows, int columns) {
  constexpr int COUNT = CHUNK_ROWS * WEIGHT_COLUMNS;
  const Filters filters{args};
#pragma unroll 4
  for (int turn = 0; turn < ceil_div(COUNT, THREADS); ++turn) {
    const u32 i = turn * THREADS + threadIdx.x, r = i / WEIGHT_COLUMNS, s = i % WEIGHT_COLUMNS;
    Weight weight{};
    if (r < u32(rows) && s < u32(columns)) weight = load_weight(args, first + filters.tap_down(r)[0] + filters.tap_across(s)[0]);
    if (i < COUNT) store_shared(shared_base() + WEIGHTS_START + i * sizeof(Weight), weight);
  }
}
