//% import "load/halo.j2" as block with context
//% import "direct/segment.j2" as segment with context
// The weight gradient of a channels-last convolution whose groups have too few filters to fill a tile.
//
// A block of threads owns a slab of channels, and takes one tile in every `split_k`, through two
// stages of shared memory. A thread owns the sums of VECTOR channels, TAP_ROWS rows of taps and all
// FILTERS filters. The workers, the threads that own the same sums, take turns at a tile's patches of
// DOWN by ACROSS pixels. At the end they add their sums up, and leave them for reduce.cu.
using Element = ${ c.a.dtype.cuda };
${ block.declare("Pixels", pixels, "a") }
${ block.declare("Gradients", gradients, "b") }
${ segment.declare_walks("Images", images) }
${ segment.declare_walks("Outputs", outputs) }

constexpr int OWNERS = ${ owners }, DOWN = ${ patch[0] }, ACROSS = ${ patch[1] };
constexpr int VECTOR = ${ vector }, LANES = Pixels::CHANNELS / VECTOR, LOADED_GRADIENTS = ${ loaded_gradients };
constexpr int GROUPS = ${ c.sizes.g }, CHANNELS = ${ c.sizes.c }, FILTERS = ${ c.sizes.k }, SLABS = GROUPS * CHANNELS / Pixels::CHANNELS;
constexpr int TAPS_DOWN = ${ c.sizes.r }, TAPS_ACROSS = ${ c.sizes.s }, TAP_ROWS = ${ tap_rows };
//% set down, across = c.a.bounds
constexpr int STRIDE_DOWN = ${ down.coordinate["p"] }, STRIDE_ACROSS = ${ across.coordinate["q"] };
constexpr int DILATION_DOWN = ${ down.coordinate["r"] }, DILATION_ACROSS = ${ across.coordinate["s"] };
constexpr int ACCUMULATORS = TAP_ROWS * TAPS_ACROSS * FILTERS * VECTOR;
constexpr bool RAGGED_DOWN = ${ ragged[0] }, RAGGED_ACROSS = ${ ragged[1] };  // whether a patch may run past the image

using Accumulators = float[TAP_ROWS * TAPS_ACROSS][FILTERS][VECTOR];

// A tile's pixels, and then its gradients.
struct Stage {
  const Arguments& args;
  u32 first;
  Pixels pixels() const { return {args, first}; }
  Gradients gradients() const { return {args, first + pixels().bytes()}; }
};

// The indices of a tile's first gradient.
struct Tile {
  Index across, down, image;

  Tile(const Arguments& args, Index index) {
    across = take(index, ${ tiles[1] }) * ${ gradients.columns }, down = take(index, ${ tiles[0] }) * ${ gradients.rows }, image = index;
  }

  void start_copies(Index slab, Stage stage) const {
    const Images images{stage.args};
    const Outputs outputs{stage.args};
    const auto pixel = images.image(image) + images.down(down) + images.across(across);
    const auto gradient = outputs.image(image) + outputs.down(down) + outputs.across(across);
    stage.pixels().start(pixel[0] + slab * Pixels::CHANNELS, pixel[1], pixel[2]);
    stage.gradients().start(gradient[0] + (GROUPS > 1) * slab * Gradients::CHANNELS, down, across);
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

// Adds up the workers' sums in a fixed order, and stores them as [group][filter][channel][tap].
inline void store_part(const Arguments& args, const Accumulators& acc, Index slab, Index split) {
  const u32 workers = ${ workers }, threads = OWNERS * workers;
  __syncthreads();  // all have done with the stages
#pragma unroll
  for (int i = 0; i < ACCUMULATORS; ++i) store_shared(shared_base() + 4 * (i * threads + threadIdx.x), acc[i / (FILTERS * VECTOR)][i / VECTOR % FILTERS][i % VECTOR]);
  __syncthreads();  // all sums are there
#pragma unroll 1
  for (u32 index = threadIdx.x; index < ACCUMULATORS * OWNERS; index += threads) {
    const u32 owner = index % OWNERS, i = index / OWNERS, tap = owner / LANES * TAP_ROWS * TAPS_ACROSS + i / (FILTERS * VECTOR);
    float sum = 0;
#pragma unroll
    for (u32 worker = 0; worker < workers; ++worker) sum += load_shared<float>(shared_base() + 4 * (i * threads + worker * OWNERS + owner));
    const Index channel = slab * Pixels::CHANNELS + owner % LANES * VECTOR + i % VECTOR;
    const Index filter = (split * GROUPS + channel / CHANNELS) * FILTERS + i / VECTOR % FILTERS;
    store_global(static_cast<float*>(args.parts) + ((filter * CHANNELS + channel % CHANNELS) * TAPS_DOWN * TAPS_ACROSS + tap), sum);
  }
}

KERNEL(${ most_threads }, ${ resident }) staged_wgrad(const __grid_constant__ Arguments args) {
  const Index slab = blockIdx.x % SLABS, split = blockIdx.x / SLABS, split_k = ${ split_k }, tiles = ${ c.sizes.n * tiles[0] * tiles[1] };
  const int channel = threadIdx.x % LANES * VECTOR, tap_row = threadIdx.x % OWNERS / LANES * TAP_ROWS;
  const int patches_across = ${ tiling[1] }, patches = ${ tiling[0] * tiling[1] };
  pdl_sync();

  Accumulators acc = {};
  u32 stage = shared_base(), other = stage + ${ pixels.nbytes + gradients.nbytes };
  Tile(args, split).start_copies(slab, {args, stage}), cp_async_commit();
#pragma unroll 1
  for (Index index = split; index < tiles; index += split_k) {
    cp_async_wait<0>();
    __syncthreads();  // this tile is there, and all have read the last, whose stage is free
    if (index + split_k < tiles) Tile(args, index + split_k).start_copies(slab, {args, other});
    cp_async_commit();
    const Tile tile(args, index);
#pragma unroll 1
    for (int patch = threadIdx.x / OWNERS; patch < patches; patch += ${ workers }) {
      const int p = patch / patches_across * DOWN, q = patch % patches_across * ACROSS;
      const int rows = ${ c.sizes.p } - int(tile.down) - p, columns = ${ c.sizes.q } - int(tile.across) - q;
      if (rows > 0 && columns > 0)
        add_patch(acc, Stage{args, stage}.pixels().from(p * STRIDE_DOWN + tap_row * DILATION_DOWN, q * STRIDE_ACROSS, channel),
                  Stage{args, stage}.gradients().from(p, q, (GROUPS > 1) * (channel / CHANNELS * FILTERS)), rows, columns);
    }
    const u32 spent = stage;
    stage = other, other = spent;
  }
  store_part(args, acc, slab, split);
}
