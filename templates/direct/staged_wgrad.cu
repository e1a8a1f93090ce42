//% import "load/halo.j2" as block with context
//% import "direct/segment.j2" as segment with context
// Channels-last wgrad, with the sum of direct_wgrad.cu, but through shared memory.
//
// A block owns Pixels::CHANNELS channels of one of the filter's PLANES, and takes one tile of pixels in every
// `split_k`, through two cp.async stages. A thread owns the accumulators of VECTOR channels, TAP_ROWS rows of taps and all
// FILTERS filters. The workers, the threads that own the same weights, take turns at a tile's patches of
// DOWN by ACROSS pixels. At the end the block reduces over its workers, and leaves partials for reduce.cu.
//% set team, pixels, gradients = kernel.team, kernel.pixels, kernel.gradients
//% set patch, tiles, tiling = team.algorithm.patch, kernel.tiles, kernel.tiling
using Element = ${ c.a.dtype.cuda };
${ segment.declare_pixel(c.a) }
${ block.declare("Pixels", pixels, "a") }
${ block.declare("Gradients", gradients, "b") }
${ segment.declare_walks("Images", images) }
${ segment.declare_walks("Outputs", outputs) }

constexpr int OWNERS = ${ team.owners }, DOWN = ${ patch[0] }, ACROSS = ${ patch[1] };
constexpr int VECTOR = ${ team.algorithm.vector }, LANES = Pixels::CHANNELS / VECTOR, LOADED_GRADIENTS = ${ team.loaded_gradients };
constexpr int GROUPS = ${ c.sizes.g }, CHANNELS = ${ c.sizes.c }, FILTERS = ${ c.sizes.k }, C_BLOCKS = GROUPS * CHANNELS / Pixels::CHANNELS;
constexpr int PLANES = ${ c.count(c.window[:-3]) }, TAPS_DOWN = ${ c.sizes.r }, TAPS_ACROSS = ${ c.sizes.s }, TAP_ROWS = ${ team.algorithm.tap_rows };
//% set down, across = c.a.bounds[-2:]
constexpr int STRIDE_DOWN = ${ down.coordinate["p"] }, STRIDE_ACROSS = ${ across.coordinate["q"] };
constexpr int DILATION_DOWN = ${ down.coordinate["r"] }, DILATION_ACROSS = ${ across.coordinate["s"] };
constexpr int ACCUMULATORS = TAP_ROWS * TAPS_ACROSS * FILTERS * VECTOR;
constexpr bool RAGGED_DOWN = ${ team.ragged[0] }, RAGGED_ACROSS = ${ team.ragged[1] };  // whether a patch may run past the image

using Accumulators = float[TAP_ROWS * TAPS_ACROSS][FILTERS][VECTOR];

// A tile's pixels, and then its gradients.
struct Stage {
  const Arguments& args;
  u32 first;
  Pixels pixels() const { return {args, first}; }
  Gradients gradients() const { return {args, first + pixels().bytes()}; }
};

// The indices of a tile's first gradient. The planes of all images count as images.
struct Tile {
  Index across, down, image;

  Tile(const Arguments& args, Index index) {
    across = take(index, ${ tiles[1] }) * ${ gradients.columns }, down = take(index, ${ tiles[0] }) * ${ gradients.rows }, image = index;
  }

  void start_copies(Index c_block, Index plane, Stage stage) const {
    const Images images{stage.args};
    const Outputs outputs{stage.args};
    const Pixel pixel = images.image(image) + images.down(down) + images.across(across) + images.tap(plane);
    const Offset top = is_in_a_plane(stage.args, pixel) ? pixel[ROW] : -stage.pixels().rows();  // or all rows are padding
    const auto gradient = outputs.image(image) + outputs.down(down) + outputs.across(across);
    stage.pixels().start(pixel[0] + c_block * Pixels::CHANNELS, top, pixel[COLUMN]);
    stage.gradients().start(gradient[0] + (GROUPS > 1) * c_block * Gradients::CHANNELS, down, across);
  }
};

// Adds the products of a patch, of which `rows` by `columns` are within the image. The others are
// skipped, as their zeros would spread a NaN.
inline void add_patch(Accumulators& acc, Pixels pixels, Gradients gradients, int rows, int columns) {
  constexpr int PIXEL_ROWS = (DOWN - 1) * STRIDE_DOWN + (TAP_ROWS - 1) * DILATION_DOWN + 1;
  constexpr int PIXEL_COLUMNS = (ACROSS - 1) * STRIDE_ACROSS + (TAPS_ACROSS - 1) * DILATION_ACROSS + 1;
  Pack<float, LOADED_GRADIENTS> held[DOWN][ACROSS];
  unrolled<PIXEL_ROWS>([&](auto y) {
    if constexpr (y % STRIDE_DOWN == 0 && y / STRIDE_DOWN < DOWN) {
#pragma unroll
      for (int q = 0; q < ACROSS; ++q) held[y / STRIDE_DOWN][q] = gradients.load<LOADED_GRADIENTS>(y / STRIDE_DOWN, q);
    }
    unrolled<PIXEL_COLUMNS>([&](auto x) {
      const auto pixel = pixels.load<VECTOR>(y, x);
#pragma unroll
      for (int i = 0; i < DOWN * ACROSS; ++i) {
        const int p = i / ACROSS, q = i % ACROSS, below = y - p * STRIDE_DOWN, right = x - q * STRIDE_ACROSS;
        const int r = below / DILATION_DOWN, s = right / DILATION_ACROSS;
        if (below < 0 || below % DILATION_DOWN || r >= TAP_ROWS || right < 0 || right % DILATION_ACROSS || s >= TAPS_ACROSS) continue;
        if ((RAGGED_DOWN && p >= rows) || (RAGGED_ACROSS && q >= columns)) continue;
#pragma unroll
        for (int j = 0; j < FILTERS * VECTOR; ++j) {
          const int k = j / VECTOR, v = j % VECTOR;
          float& sum = acc[r * TAPS_ACROSS + s][k][v];
          sum = fma(pixel[v], held[p][q][v / CHANNELS * FILTERS + k], sum);
        }
      }
    });
  });
}

// Reduces the workers' accumulators in a fixed order, and stores them as [group][filter][channel][tap].
// Neighbouring threads store neighbouring partials, and an odd pitch spreads their reads over the banks.
inline void store_partials(const Arguments& args, const Accumulators& acc, Index c_block, Index plane, Index split) {
  constexpr u32 TAPS = TAPS_DOWN * TAPS_ACROSS, OWN_TAPS = TAP_ROWS * TAPS_ACROSS, RUN = least(CHANNELS, Pixels::CHANNELS);
  const u32 workers = ${ kernel.workers }, threads = OWNERS * workers, pitch = threads | 1;
  __syncthreads();  // all have done with the stages, whose memory the accumulators take over
#pragma unroll
  for (int i = 0; i < ACCUMULATORS; ++i) store_shared(shared_base() + 4 * (i * pitch + threadIdx.x), acc[i / (FILTERS * VECTOR)][i / VECTOR % FILTERS][i % VECTOR]);
  __syncthreads();  // every worker's accumulators are stored
#pragma unroll 1
  for (u32 index = threadIdx.x; index < ACCUMULATORS * OWNERS; index += threads) {
    const u32 tap = index % TAPS, k = index / (TAPS * RUN) % FILTERS, in_block = index / (TAPS * RUN * FILTERS) * RUN + index / TAPS % RUN;
    const u32 owner = tap / OWN_TAPS * LANES + in_block / VECTOR, i = (tap % OWN_TAPS * FILTERS + k) * VECTOR + in_block % VECTOR;
    float sum = 0;
#pragma unroll
    for (u32 worker = 0; worker < workers; ++worker) sum += load_shared<float>(shared_base() + 4 * (i * pitch + worker * OWNERS + owner));
    const Index channel = c_block * Pixels::CHANNELS + in_block, filter = (split * GROUPS + channel / CHANNELS) * FILTERS + k;
    store_global(static_cast<float*>(args.partials) + (((filter * CHANNELS + channel % CHANNELS) * PLANES + plane) * TAPS + tap), sum);
  }
}

KERNEL(${ most_threads }, ${ resident }) staged_wgrad(const __grid_constant__ Arguments args) {
  Index split = blockIdx.x;
  const Index c_block = take(split, C_BLOCKS), plane = take(split, PLANES);
  const Index split_k = ${ kernel.split_k }, tiles = ${ c.count(c.pixels[:-2]) * tiles[0] * tiles[1] };
  const int channel = threadIdx.x % LANES * VECTOR, tap_row = threadIdx.x % OWNERS / LANES * TAP_ROWS;
  const int patches_across = ${ tiling[1] }, patches = ${ tiling[0] * tiling[1] };
  pdl_sync();

  Accumulators acc = {};
  u32 stage = shared_base(), other = stage + ${ pixels.nbytes + gradients.nbytes };
  Tile(args, split).start_copies(c_block, plane, {args, stage}), cp_async_commit();
#pragma unroll 1
  for (Index index = split; index < tiles; index += split_k) {
    cp_async_wait<0>();
    __syncthreads();  // this tile has landed, and all have read the last, whose stage is free
    if (index + split_k < tiles) Tile(args, index + split_k).start_copies(c_block, plane, {args, other});
    cp_async_commit();
    const Tile tile(args, index);
#pragma unroll 1
    for (int patch = threadIdx.x / OWNERS; patch < patches; patch += ${ kernel.workers }) {
      const int p = patch / patches_across * DOWN, q = patch % patches_across * ACROSS;
      const int rows = ${ c.sizes.p } - int(tile.down) - p, columns = ${ c.sizes.q } - int(tile.across) - q;
      if (rows > 0 && columns > 0)
        add_patch(acc, Stage{args, stage}.pixels().from(p * STRIDE_DOWN + tap_row * DILATION_DOWN, q * STRIDE_ACROSS, channel),
                  Stage{args, stage}.gradients().from(p, q, (GROUPS > 1) * (channel / CHANNELS * FILTERS)), rows, columns);
    }
    const u32 spent = stage;
    stage = other, other = spent;
  }
  store_partials(args, acc, c_block, plane, split);
}
